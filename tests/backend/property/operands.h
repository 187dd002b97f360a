// Finds a random graph's next op its operands: mostly earlier results, and otherwise new inputs.
#pragma once

#include "tests/backend/property/graph_writer.h"

namespace winnow::test::property {

using DTypes = std::vector<DType>;

inline DTypes operator+(DTypes a, const DTypes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

inline const DTypes kReals = {DType::kFloat32, DType::kFloat64, DType::kFloat16};
inline const DTypes kFloats = kReals + DTypes{DType::kBFloat16};
inline const DTypes kSigned = {DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64};
inline const DTypes kUnsigned = {DType::kUint8, DType::kUint16, DType::kUint32, DType::kUint64};
inline const DTypes kIntegers = kSigned + kUnsigned;
inline const DTypes kNumbers = kFloats + kIntegers;
inline const DTypes kAll = kNumbers + DTypes{DType::kBool};
inline const DTypes kSummable =
    kFloats + DTypes{DType::kInt32, DType::kInt64, DType::kUint32, DType::kUint64};

class Operands {
 public:
  Operands(Dice& dice, const GraphStyle& style) : dice(dice), style(style), graph(dice) {}

  // Of one of `types`, by a Cast if need be.
  Wire any(const DTypes& types, int64_t least_rank = 0);

  // `x`, padded in a portable graph so that no axis can be empty. On empty inputs, ONNX Runtime
  // 1.26 divides by zero in some ops, and gives 0 as the maximum of no integers.
  Wire filled(const Wire& x);

  // An earlier result of just this type and shape, or a new input.
  Wire like(DType type, const Lengths& shape);

  // One that broadcasts with `shape`, which becomes the shape of both together.
  Wire broadcasting(DType type, Lengths& shape);

  // Indices into an axis, with repeats and negative ones. Now and then one is out of range.
  Wire indices(DType type, const Lengths& shape, const Length& length);

  Wire whole(DType type, const Lengths& shape, int64_t low, int64_t high);

  DType type_among(const DTypes& types);
  Lengths shape(int64_t rank, int64_t most_elements);

  // Makes a result available to later ops, and an output if none of them reads it.
  void keep(const Wire& wire);

  RandomGraph finish() &&;

  Dice& dice;
  const GraphStyle& style;
  GraphWriter graph;

 private:
  Wire input(DType type, const Lengths& shape);

  std::vector<Wire> results_;
};

}  // namespace winnow::test::property
