// Short names for the nodes that expansions and passes add most.
#pragma once

#include "graph/edit.h"

namespace winnow::formulas {

inline ValueId scalar(Builder& add, int64_t number) {
  return add.constant(Tensor::of<int64_t>({}, {number}));
}

inline ValueId real(Builder& add, double number, DType type) {
  return add.cast(add.constant(Tensor::of<double>({}, {number})), type);
}

// For an op whose result has its first input's type.
inline ValueId binary(Builder& add, std::string_view op, ValueId a, ValueId b) {
  return add.add(op, add.element(a), {a, b});
}

inline ValueId compare(Builder& add, std::string_view op, ValueId a, ValueId b) {
  return add.add(op, DType::kBool, {a, b});
}

inline ValueId where(Builder& add, ValueId condition, ValueId yes, ValueId no) {
  return add.add("Where", add.element(yes), {condition, yes, no});
}

// The lengths of axes `start` to `end`, as a list.
inline ValueId lengths(Builder& add, ValueId value, int64_t start, int64_t end) {
  return add.add("Shape", DType::kInt64, {value}, {{"start", start}, {"end", end}});
}

// 0 up to the length of an axis.
inline ValueId positions(Builder& add, ValueId value, int64_t axis) {
  const ValueId length = binary(add, "Gather", add.shape_of(value), scalar(add, axis));
  return add.add("Range", DType::kInt64, {scalar(add, 0), length, scalar(add, 1)});
}

// [batch, heads, sequence, size] and [batch, sequence, heads * size] both become
// [batch, heads or 1, sequence, 1 or heads, size].
inline ValueId with_heads_on_either_side(Builder& add, ValueId x, int64_t heads) {
  const ValueId inner_heads_by_rank = add.list({0, 0, 0, heads, 1});
  const ValueId inner = binary(add, "Gather", inner_heads_by_rank, add.shape_of(add.shape_of(x)));
  const ValueId outer = add.add("ReduceProd", DType::kInt64, {lengths(add, x, 1, -2)});
  const ValueId size = binary(add, "Div", lengths(add, x, -1, kToTheEnd), inner);
  return add.reshape(
      x, add.concat({lengths(add, x, 0, 1), outer, lengths(add, x, -2, -1), inner, size}));
}

}  // namespace winnow::formulas
