// Ops that give their input another shape and move no element.
#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "backend/ops/layout.h"
#include "backend/ops/rows/rules.h"
#include "cuda_kernels/launch.h"

namespace winnow {
namespace {

// The length that entry `axis` of Reshape's target stands for, where 0 copies the input's.
Dim length_or_copy(const Shape& x, const Shape& target, std::size_t axis) {
  const Dim& length = target[axis];
  // If both are zero at the same counts, copying changes nothing, and the host need not know.
  if (axis < x.size() && provably_equal(min(length, 1), min(x[axis], 1))) return length;
  if (length != 0) return length;
  if (axis >= x.size())
    throw invalid("shape {} copies axis {} of shape {}", to_string(target), axis, to_string(x));
  return x[axis];
}

// Removes the lengths that both shapes have. What is left often has a product where the whole
// has none, as with two counts, and still tells -1 apart where a shared length is 0.
void cancel_common_lengths(Shape& a, Shape& b) {
  std::erase_if(a, [&](const Dim& length) {
    const auto twin = std::find_if(b.begin(), b.end(),
                                   [&](const Dim& other) { return provably_equal(length, other); });
    if (twin == b.end()) return false;
    b.erase(twin);
    return true;
  });
}

// The length by which `given` must be multiplied to hold the elements of `x`, if there is one.
std::optional<Dim> missing_length(Shape x, Shape given) {
  cancel_common_lengths(x, given);
  const Dim total = product(x);
  const Dim rest = product(given);
  if (rest == 0) return std::nullopt;
  const Dim length = total / rest;
  return length * rest == total ? std::optional(length) : std::nullopt;
}

bool same_size(const Shape& a, const Shape& b) {
  Shape only_a = a;
  Shape only_b = b;
  cancel_common_lengths(only_a, only_b);
  return provably_equal(product(only_a), product(only_b)) || product(a) == product(b);
}

Shape plan_reshape(const OpCall& call) {
  const Shape x = call.shape(0);
  const Shape target = call.dims(1);
  Shape shape;
  std::optional<std::size_t> inferred_axis;
  for (std::size_t axis = 0; axis < target.size(); ++axis) {
    if (target[axis] >= 0) {
      shape.push_back(call.node().flag("allowzero") ? target[axis]
                                                    : length_or_copy(x, target, axis));
    } else if (target[axis] == -1 && !inferred_axis) {
      inferred_axis = axis;
    } else {
      throw invalid("shape {} may have one -1 and no other negative length", to_string(target));
    }
  }
  if (!inferred_axis) {
    if (same_size(x, shape)) return shape;
  } else if (const std::optional<Dim> length = missing_length(x, shape)) {
    shape.insert(shape.begin() + *inferred_axis, *length);
    return shape;
  }
  throw invalid("cannot reshape {} to {}", to_string(x), to_string(target));
}

Shape plan_flatten(const OpCall& call) {
  const Shape x = call.shape(0);
  const int rank = static_cast<int>(x.size());
  const int64_t given = call.node().integer("axis");
  const int axis = given == rank ? rank : normalize_axis(given, rank);
  return {product(x, 0, axis), product(x, axis, rank)};
}

Shape plan_squeeze(const OpCall& call) {
  Shape shape = call.shape(0);
  std::set<int, std::greater<>> axes;  // One may be named twice, as by 2 and -1.
  if (call.has_input(1))
    for (const int64_t axis : call.integers(1))
      axes.insert(normalize_axis(axis, std::ssize(shape)));
  if (axes.empty()) std::erase(shape, Dim(1));
  for (const int axis : axes) {
    if (shape[axis] != 1)
      throw invalid("axis {} of shape {} does not have length 1", axis, to_string(call.shape(0)));
    shape.erase(shape.begin() + axis);
  }
  return shape;
}

Shape plan_unsqueeze(const OpCall& call) {
  Shape shape = call.shape(0);
  const std::vector<int64_t> given = call.integers(1);
  std::vector<int> axes = distinct_axes(given, std::ssize(shape) + std::ssize(given));
  std::sort(axes.begin(), axes.end());
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return shape;
}

Shape plan_identity(const OpCall& call) { return call.shape(0); }

using ShapeRule = Shape (*)(const OpCall&);

template <ShapeRule kRule>
void reshape_cpu(CpuCall& call) {
  call.set_output(0, call.input(0).view(to_extents(kRule(call))));
}

template <ShapeRule kRule>
void reshape_cuda(CudaCall& call) {
  const Shape shape = kRule(call);
  call.set_output(0, {call.type(0), shape, call.input(0).data});
}

template <ShapeRule kRule>
OpDef reshape_op(std::string_view name, rows::Rule row_rule) {
  return {.op = name,
          .cpu = reshape_cpu<kRule>,
          .cuda = on_cuda(reshape_cuda<kRule>),
          .host_inputs = {1},
          .moved_inputs = {0},
          .exact = true,
          .rows = row_rule};
}

void identity_cpu(CpuCall& call) { call.set_output(0, call.value(0)); }

}  // namespace

std::vector<int> distinct_axes(const std::vector<int64_t>& axes, int64_t rank) {
  std::vector<int> result;
  std::vector<bool> seen(rank);
  for (const int64_t given : axes) {
    const int axis = normalize_axis(given, rank);
    if (seen[axis]) throw InvalidArgument(fmt::format("axis {} is repeated", given), given);
    seen[axis] = true;
    result.push_back(axis);
  }
  return result;
}

std::vector<int> axes_or_leading(const OpCall& call, int input, int64_t count, int64_t rank) {
  if (call.has_input(input)) return distinct_axes(call.integers(input), rank);
  std::vector<int64_t> leading(count);
  std::iota(leading.begin(), leading.end(), 0);
  return distinct_axes(leading, rank);
}

Shape lengths_in(const OpCall& call, int input) {
  Shape lengths = call.dims(input);
  for (const Dim& length : lengths)
    if (length < 0) throw invalid("{} has a negative length", to_string(lengths));
  return lengths;
}

void register_reshape(OpTable& table) {
  table.add(reshape_op<plan_reshape>("Reshape", rows::reshape));
  table.add(reshape_op<plan_flatten>("Flatten", rows::flatten));
  table.add(reshape_op<plan_squeeze>("Squeeze", rows::squeeze));
  table.add(reshape_op<plan_unsqueeze>("Unsqueeze", rows::unsqueeze));
  table.add({.op = "Identity",
             .cpu = identity_cpu,
             .cuda = on_cuda(reshape_cuda<plan_identity>),
             .moved_inputs = {0},
             .exact = true,
             .rows = rows::elementwise});
}

}  // namespace winnow
