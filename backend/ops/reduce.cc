// The ten Reduce ops, ArgMax and ArgMin.
#include "cpu_kernels/reference/reduce.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "backend/ops/layout.h"
#include "backend/ops/rows/rules.h"
#include "backend/ops/size_rules.h"
#include "core/fault.h"
#include "cpu_kernels/tuned/reduce.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/layout.h"

namespace winnow {
namespace {

struct Reduction {
  ReducePlan plan;
  DType output_type;
  Shape output_shape;

  // Where kept axes lie between reduced ones, `plan` is for the input read through this view.
  std::optional<StridedView> regrouped;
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

  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  const auto kept_end = std::stable_partition(order.begin() + first, order.begin() + end,
                                              [&](int axis) { return !reduced[axis]; });
  const int line_start = static_cast<int>(kept_end - order.begin());
  Shape moved;
  for (const int axis : order) moved.push_back(x[axis]);
  reduction.plan.lines = {product(moved, 0, line_start), product(moved, line_start, end),
                          product(moved, end, rank)};
  if (!provably_equal(product(moved, first, line_start), 1))
    reduction.regrouped = permuted(dense_view(x), order);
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

  // An axis that only turns out to be empty on the device is the kernel's to report.
  if (gives_position(kind) && reduction.plan.lines.length.capacity() == 0 &&
      product(reduction.output_shape) != 0)
    throw_fault(kNothingToPick);
  return reduction;
}

void reduce_cpu(CpuCall& call, ReduceKind kind) {
  const auto [plan, output_type, output_shape, regrouped] = plan_reduction(call, kind);
  Tensor x = call.input(0);
  if (regrouped) x = take_view(call, x, *regrouped, {x.size()});
  Tensor y = call.output(0, output_type, output_shape);
  if (call.wants_reference() || !has_tuned_reduce(plan)) return reduce_reference(plan, x, y);
  reduce_tuned(plan, x, y, call);
}

[[maybe_unused]] void reduce_cuda(CudaCall& call, ReduceKind kind) {
  const auto [plan, output_type, output_shape, regrouped] = plan_reduction(call, kind);
  DeviceRef x = call.input(0).data;
  if (regrouped) x = copy_to_scratch(*regrouped, plan.type, x, call.recorder());
  launch_fusable({plan, output_type, {x}, call.output(0, output_type, output_shape).data},
                 call.recorder());
}

// Shape arithmetic only reduces lists.
template <sizes::Binary kBinary>
SizeTensor reduce_sizes(const OpCall& call) {
  SizeTensor list = input_sizes(call, 0);
  if (list.extents.size() != 1 || list.values.empty()) throw SizeOnDevice{};
  if (!reduced_axes(call, ReduceKind::kSum, 1).front()) return list;
  return {list.type,
          Extents(call.node().flag("keepdims") ? 1 : 0, 1),
          {sizes::fold(kBinary, list.values)}};
}

template <ReduceKind kKind>
void add(OpTable& table, std::string_view op, OpDef traits = {}) {
  traits.op = op;
  traits.cpu = [](CpuCall& call) { reduce_cpu(call, kKind); };
  traits.cuda = on_cuda([](CudaCall& call) { reduce_cuda(call, kKind); });
  traits.host_inputs = {1};
  if (!gives_position(kKind)) traits.channels_last = ChannelsLast::kReduces;
  traits.rows = gives_position(kKind) ? rows::arg_reduce : rows::reduce;
  table.add(traits);
}

}  // namespace

void register_reduce(OpTable& table) {
  add<ReduceKind::kSum>(table, "ReduceSum", {.size_rule = reduce_sizes<sizes::add>});
  add<ReduceKind::kMean>(table, "ReduceMean");
  add<ReduceKind::kL1>(table, "ReduceL1");
  add<ReduceKind::kL2>(table, "ReduceL2");
  add<ReduceKind::kSumSquare>(table, "ReduceSumSquare");
  add<ReduceKind::kLogSum>(table, "ReduceLogSum");
  add<ReduceKind::kProd>(table, "ReduceProd", {.size_rule = reduce_sizes<sizes::multiply>});
  add<ReduceKind::kLogSumExp>(table, "ReduceLogSumExp");
  add<ReduceKind::kMax>(table, "ReduceMax", {.size_rule = reduce_sizes<max>, .exact = true});
  add<ReduceKind::kMin>(table, "ReduceMin", {.size_rule = reduce_sizes<min>, .exact = true});
  add<ReduceKind::kArgMax>(table, "ArgMax", {.exact = true, .may_fault = true, .filters = true});
  add<ReduceKind::kArgMin>(table, "ArgMin", {.exact = true, .may_fault = true, .filters = true});
}

}  // namespace winnow
