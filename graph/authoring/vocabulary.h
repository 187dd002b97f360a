// Short names for ops, with which decompositions and recipes read as formulas. Each finds the
// builder through its arguments.
#pragma once

#include <limits>

#include "graph/authoring/expr.h"

namespace winnow::exprs {

inline constexpr int64_t kToEnd = std::numeric_limits<int64_t>::max();
inline constexpr int64_t kToStart = std::numeric_limits<int64_t>::min();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The values of constants. `what` names the expression in the error.
std::vector<int64_t> integers_of(const Expr& expr, std::string_view what);
int64_t integer_of(const Expr& expr, std::string_view what);
std::string text_of(const Expr& expr, std::string_view what);

// What is known while building. The first two throw where the rank is not.
std::vector<AxisLength> declared_shape(const Expr& x);
int rank_of(const Expr& x);
int64_t known_length(const Expr& x, int64_t axis);  // Or -1.

Extents first_axes(int64_t count, int64_t from = 0);

Expr apply(const std::string& op, const Exprs& inputs, const NamedExprs& named = {});

Expr cast(const Expr& x, DType type);

// Lengths as the graph finds them when it runs: a scalar, and a vector for a range of axes.
Expr length(const Expr& x, int64_t axis);
Expr lengths(const Expr& x, int64_t first, int64_t last = kToEnd);

// One entry of an int64 vector, and a vector from scalars and vectors. Constants stay constant.
Expr element(const Expr& vector, int64_t position);
Expr list(const Exprs& parts);

Expr reshape(const Expr& x, const Exprs& shape);  // A 0 is a length, not a copy of one.
Expr ravel(const Expr& x);
Expr filled(const Exprs& shape, const Expr& value);
Expr slice(const Expr& x, int64_t axis, const Expr& start, const Expr& end = kToEnd);

inline Expr operator<(const Expr& a, const Expr& b) { return apply("Less", {a, b}); }
inline Expr operator>(const Expr& a, const Expr& b) { return apply("Greater", {a, b}); }
inline Expr operator<=(const Expr& a, const Expr& b) { return apply("LessOrEqual", {a, b}); }
inline Expr operator>=(const Expr& a, const Expr& b) { return apply("GreaterOrEqual", {a, b}); }
inline Expr operator&(const Expr& a, const Expr& b) { return apply("And", {a, b}); }
inline Expr operator|(const Expr& a, const Expr& b) { return apply("Or", {a, b}); }
inline Expr operator~(const Expr& x) { return apply("Not", {x}); }
inline Expr operator%(const Expr& a, const Expr& b) { return apply("Mod", {a, b}); }
inline Expr equal(const Expr& a, const Expr& b) { return apply("Equal", {a, b}); }
inline Expr minimum(const Expr& a, const Expr& b) { return apply("Min", {a, b}); }
inline Expr maximum(const Expr& a, const Expr& b) { return apply("Max", {a, b}); }

inline Expr where(const Expr& condition, const Expr& yes, const Expr& no) {
  return apply("Where", {condition, yes, no});
}

inline Expr iota(const Expr& count) { return apply("Range", {0, count, 1}); }
inline Expr squeeze(const Expr& x, const Expr& axes) { return apply("Squeeze", {x, axes}); }
inline Expr unsqueeze(const Expr& x, const Expr& axes) { return apply("Unsqueeze", {x, axes}); }

inline Expr transpose(const Expr& x, const Expr& order) {
  return apply("Transpose", {x}, {{"perm", order}});
}

inline Expr concat(const Exprs& parts, int64_t axis) {
  return apply("Concat", parts, {{"axis", axis}});
}

inline Expr gather(const Expr& x, const Expr& indices, int64_t axis = 0) {
  return apply("Gather", {x, indices}, {{"axis", axis}});
}

inline Expr reduce(const std::string& op, const Expr& x, int64_t axis, bool keep_axis = false) {
  return apply(op, {x, axis}, {{"keepdims", keep_axis}});
}

inline Expr pad_axis(const Expr& x, int64_t axis, const Expr& before, const Expr& after,
                     const Expr& value) {
  return apply("Pad", {x, list({before, after}), value, axis});
}

}  // namespace winnow::exprs
