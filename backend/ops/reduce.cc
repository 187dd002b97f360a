// The ten Reduce ops, ArgMax and ArgMin.
#include "cpu_kernels/reference/reduce.h"

#include <algorithm>

#include "backend/op.h"
#include "cpu_kernels/reference/rearrange.h"

namespace winnow {
namespace {

struct Reduction {
  ReducePlan plan;
  DType output_type;
  Shape output_shape;

  // Where kept axes lie between reduced ones, `plan` is for the input transposed to this order of
  // axes. Otherwise empty.
  std::vector<int64_t> permutation;
};

std::vector<bool> reduced_axes(const OpCall& call, ReduceKind kind, int rank) {
  std::vector<int64_t> axes;
  if (gives_position(kind)) {
    axes = {call.node().integer("axis", 0)};
  } else if (call.has_input(1)) {
    axes = call.integers(1);
  }
  std::vector<bool> reduced(rank, axes.empty() && !call.node().flag("noop_with_empty_axes"));
  for (const int64_t axis : axes) reduced[normalize_axis(axis, rank)] = true;
  return reduced;
}

// Sees the input as lines, by way of a transpose if it has to.
void plan_lines(const Shape& x, const std::vector<bool>& reduced, Reduction& reduction) {
  const int rank = static_cast<int>(x.size());
  int first = rank, end = rank;  // The span of the reduced axes that are longer than 1.
  for (int axis = 0; axis < rank; ++axis) {
    if (!reduced[axis] || provably_equal(x[axis], 1)) continue;
    first = std::min(first, axis);
    end = axis + 1;
  }

  Shape outer(x.begin(), x.begin() + first), line;
  std::vector<int64_t> order, moved;
  bool interleaved = false;
  for (int axis = 0; axis < rank; ++axis) {
    const bool in_span = axis >= first && axis < end;
    if (in_span) (reduced[axis] ? line : outer).push_back(x[axis]);
    (axis >= end || (in_span && reduced[axis]) ? moved : order).push_back(axis);
    interleaved = interleaved || (in_span && !reduced[axis] && !provably_equal(x[axis], 1));
  }
  order.insert(order.end(), moved.begin(), moved.end());
  if (interleaved) reduction.permutation = order;
  reduction.plan.lines = {product(outer), product(line), product(x, end, rank)};
}

Reduction plan_reduction(const OpCall& call, ReduceKind kind) {
  const Shape x = call.shape(0);
  const std::vector<bool> reduced = reduced_axes(call, kind, static_cast<int>(x.size()));
  if (call.node().flag("select_last_index"))
    kind = kind == ReduceKind::kArgMax ? ReduceKind::kArgMaxLast : ReduceKind::kArgMinLast;

  Reduction reduction{.plan = {.kind = kind, .type = call.type(0)},
                      .output_type = gives_position(kind) ? DType::kInt64 : call.type(0)};
  const bool keeps_axes = call.node().integer("keepdims", 1) != 0;
  for (std::size_t axis = 0; axis < x.size(); ++axis)
    if (!reduced[axis] || keeps_axes) reduction.output_shape.push_back(reduced[axis] ? 1 : x[axis]);
  plan_lines(x, reduced, reduction);

  if (gives_position(kind) && reduction.plan.lines.length == 0 &&
      product(reduction.output_shape) != 0)
    throw invalid("the axis is empty in an input of shape {}", to_string(x));
  return reduction;
}

Tensor transposed(CpuCall& call, const std::vector<int64_t>& permutation) {
  const Tensor& x = call.input(0);
  if (permutation.empty()) return x;
  const Extents x_strides = strides_of(x.extents());
  Extents extents, strides;
  for (const int64_t axis : permutation) {
    extents.push_back(x.extents()[axis]);
    strides.push_back(x_strides[axis]);
  }
  Tensor result = call.allocate(x.type(), extents);
  read_strided(x, strides, result);
  return result;
}

void reduce_cpu(CpuCall& call, ReduceKind kind) {
  const Reduction reduction = plan_reduction(call, kind);
  Tensor y = call.output(0, reduction.output_type, reduction.output_shape);
  const Tensor x = transposed(call, reduction.permutation);
  reduce_reference(reduction.plan, x, y);
}

template <ReduceKind kKind>
void add(OpTable& table, std::string_view op) {
  table.add({.op = op, .cpu = [](CpuCall& call) { reduce_cpu(call, kKind); }, .host_inputs = {1}});
}

}  // namespace

void register_reduce(OpTable& table) {
  add<ReduceKind::kSum>(table, "ReduceSum");
  add<ReduceKind::kMean>(table, "ReduceMean");
  add<ReduceKind::kL1>(table, "ReduceL1");
  add<ReduceKind::kL2>(table, "ReduceL2");
  add<ReduceKind::kSumSquare>(table, "ReduceSumSquare");
  add<ReduceKind::kLogSum>(table, "ReduceLogSum");
  add<ReduceKind::kProd>(table, "ReduceProd");
  add<ReduceKind::kLogSumExp>(table, "ReduceLogSumExp");
  add<ReduceKind::kMax>(table, "ReduceMax");
  add<ReduceKind::kMin>(table, "ReduceMin");
  add<ReduceKind::kArgMax>(table, "ArgMax");
  add<ReduceKind::kArgMin>(table, "ArgMin");
}

}  // namespace winnow
