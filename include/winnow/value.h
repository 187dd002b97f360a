#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "winnow/tensor.h"

namespace winnow {

enum class ValueKind : std::uint8_t { kNone, kTensor, kSequence, kMap };

class Value;

struct Sequence {
  DType element_type = DType::kUndefined;  // Known even where there are no items.
  std::vector<Value> items;                // Tensors, or maps.
};

// Two tensors of rank 1 and equal length.
struct Map {
  Tensor keys;
  Tensor values;
};

// What flows along a graph's edge. An optional is the value that it holds, or kNone.
class WINNOW_API Value {
 public:
  Value() = default;
  Value(Tensor tensor);
  Value(Sequence sequence);
  Value(Map map);

  ValueKind kind() const { return kind_; }

  // Each throws InvalidArgument on a value of another kind.
  const Tensor& tensor() const;
  const Sequence& sequence() const;
  const Map& map() const;

 private:
  friend class SequenceView;

  void expect_kind(ValueKind kind) const;

  ValueKind kind_ = ValueKind::kNone;
  Tensor tensor_;
  std::shared_ptr<const void> container_;
};

struct DeclaredDim {
  std::int64_t length = -1;  // -1 where it is free.
  std::string name;          // Such as "batch"; may be empty.
};

// A type as a model declares it.
struct ValueType {
  ValueKind kind = ValueKind::kNone;  // kNone where it is unknown.
  bool optional = false;
  DType element = DType::kUndefined;  // Of the tensor, a sequence's items or a map's values.
  DType key = DType::kUndefined;      // Of a map, or of the maps in a sequence.
  std::optional<std::vector<DeclaredDim>> shape;
};

// Such as "float[batch, 3]" or "seq(int64)".
WINNOW_API std::string to_string(const ValueType& type);

// The type and shape of a value, spelled the same way.
WINNOW_API std::string describe(const Value& value);

struct NamedValue {
  std::string name;
  Value value;
};

}  // namespace winnow
