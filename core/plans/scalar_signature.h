// Which instances of scalar::apply the precompiled kernels hold. Both devices build their kernels
// from this one table.
#pragma once

#include <initializer_list>
#include <tuple>

#include "core/dispatch.h"
#include "core/plans/elementwise.h"

namespace winnow {

struct ScalarSignature {
  ScalarOp op{};
  DType result{};
  DType operands[kMaxOperands]{};  // kUndefined past the last.

  constexpr bool operator==(const ScalarSignature&) const = default;
  constexpr int arity() const {
    return operands[1] == DType::kUndefined ? 1 : operands[2] == DType::kUndefined ? 2 : 3;
  }
};

// The signature that computes the plan's bits. Signed and unsigned types share one where they can.
ScalarSignature signature_of(const ElementwisePlan& plan);

// Its place in kScalarSignatures. Throws InvalidArgument where it has none.
int index_of(const ScalarSignature& signature);

class ScalarSignatures {
 public:
  constexpr ScalarSignatures() {
    using enum DType;
    using enum ScalarOp;
    for (const DType type : {kFloat32, kFloat64, kFloat16, kBFloat16}) add_float(type);
    for (const DType type : {kInt8, kInt16, kInt32, kInt64}) add_signed(type);
    for (const DType type : {kUint8, kUint16, kUint32, kUint64}) add_unsigned(type);
    add({kNot}, kBool, kBool);
    for (const DType type : {kInt32, kInt64}) add({kPow, kPRelu}, type, type, type);
    for (const DType scale : {kFloat32, kFloat16, kBFloat16})
      for (const DType x : {kInt8, kUint8, kInt16, kUint16, kInt32})
        add({kDequantize}, scale, x, scale, x);
  }

  constexpr int size() const { return size_; }
  constexpr const ScalarSignature& operator[](int index) const { return entries_[index]; }

 private:
  constexpr void add(std::initializer_list<ScalarOp> ops, DType result, DType a, DType b = {},
                     DType c = {}) {
    for (const ScalarOp op : ops) entries_[size_++] = {op, result, {a, b, c}};
  }

  constexpr void add_casts(DType from, std::initializer_list<DType> results) {
    for (const DType to : results) add({ScalarOp::kCast}, to, from);
  }

  constexpr void add_number(DType type) {
    using enum DType;
    using enum ScalarOp;
    add({kSign}, type, type);
    add({kLess, kLessOrEqual}, kBool, type, type);
    add({kDiv, kMod, kFmod, kMin, kMax}, type, type, type);
    add({kClip}, type, type, type, type);
    add_casts(type, {kBool, kUint8, kUint16, kUint32, kUint64});
    add_casts(type, {kFloat32, kFloat64, kFloat16, kBFloat16});
  }

  constexpr void add_float(DType type) {
    using enum DType;
    using enum ScalarOp;
    add_number(type);
    add({kIsNaN, kIsInf}, kBool, type);
    for (int op = int(kFloor); op <= int(kShrink); ++op) add({ScalarOp(op)}, type, type);
    add({kNeg, kAbs, kRelu}, type, type);
    add({kEqual}, kBool, type, type);
    add({kAdd, kSub, kMul, kPow, kPRelu}, type, type, type);
    add_casts(type, {kInt8, kInt16, kInt32, kInt64});
  }

  constexpr void add_signed(DType type) {
    add_number(type);
    add({ScalarOp::kAbs, ScalarOp::kRelu}, type, type);
    add({ScalarOp::kShiftRight}, type, type, type);
  }

  constexpr void add_unsigned(DType type) {
    using enum ScalarOp;
    add_number(type);
    add({kNot, kNeg}, type, type);
    add({kEqual}, DType::kBool, type, type);
    add({kAnd, kOr, kXor, kShiftLeft, kShiftRight, kAdd, kSub, kMul}, type, type, type);
    add({kWhere}, type, DType::kUint8, type, type);
  }

  static constexpr int kCapacity = 512;
  ScalarSignature entries_[kCapacity];
  int size_ = 0;
};

inline constexpr ScalarSignatures kScalarSignatures;

// The C++ type of a number or bool DType. Any other gives a placeholder.
template <DType kType>
using ScalarType = std::tuple_element_t<
    static_cast<int>(kType),
    std::tuple<uint8_t, float, uint8_t, int8_t, uint16_t, int16_t, int32_t, int64_t, uint8_t, bool,
               Half, double, uint32_t, uint64_t, uint8_t, uint8_t, BFloat16>>;

// Entry `kIndex` of the table as a function. It ignores operands past its arity.
template <int kIndex>
struct ScalarFunction {
  static constexpr ScalarOp kOp = kScalarSignatures[kIndex].op;
  static constexpr int kArity = kScalarSignatures[kIndex].arity();
  using Out = ScalarType<kScalarSignatures[kIndex].result>;
  using A = ScalarType<kScalarSignatures[kIndex].operands[0]>;
  using B = ScalarType<kScalarSignatures[kIndex].operands[1]>;
  using C = ScalarType<kScalarSignatures[kIndex].operands[2]>;

  WINNOW_HOST_DEVICE static Out apply(ScalarParams params, A a, [[maybe_unused]] B b,
                                      [[maybe_unused]] C c) {
    if constexpr (kArity == 1) {
      return scalar::apply<kOp, Out>(params, a);
    } else if constexpr (kArity == 2) {
      return scalar::apply<kOp, Out>(params, a, b);
    } else {
      return scalar::apply<kOp, Out>(params, a, b, c);
    }
  }
};

}  // namespace winnow
