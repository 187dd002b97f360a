// NonZero, Compress and Unique: ops whose output size depends on the data.
#include "cpu_kernels/reference/compact.h"

#include "backend/ops/op.h"
#include "cpu_kernels/reference/indexing.h"
#include "cpu_kernels/tuned/nonzero.h"
#include "cuda_kernels/select/nonzero.h"
#include "cuda_kernels/select/unique.h"

namespace winnow {
namespace {

// The input of Compress or Unique and the axis that they select on. Without one it is flattened.
struct Selection {
  Shape shape;
  int axis;

  AxisSplit slices() const { return split_at_axis(shape, axis); }

  Shape keeping(const Dim& count) const {
    Shape result = shape;
    result[axis] = count;
    return result;
  }

  // A Gather of `count` slices.
  IndexPlan gathering(DType type, const Dim& count) const {
    const auto [outer, length, inner] = slices();
    IndexPlan plan{.type = type,
                   .row_elements = inner,
                   .data_rows = outer * length,
                   .items = outer * count,
                   .tuples = count,
                   .positions = {{count, 0}},
                   .indexed = {{length, 1}},
                   .slabs = outer,
                   .items_per_slab = count,
                   .rows_per_slab = length};
    if (!provably_equal(outer, 1)) plan.positions.insert(plan.positions.begin(), {outer, length});
    return plan;
  }
};

Selection plan_selection(const OpCall& call) {
  const Shape x = call.shape(0);
  if (!call.node().has("axis")) return {{product(x)}, 0};
  return {x, normalize_axis(call.node().integer("axis"), std::ssize(x))};
}

Selection plan_compress(const OpCall& call) {
  if (const Shape condition = call.shape(1); condition.size() != 1)
    throw invalid("the condition must have rank 1, but has shape {}", to_string(condition));
  return plan_selection(call);
}

UniquePlan plan_unique(const OpCall& call, const Selection& selection) {
  return {call.type(0), selection.slices(), call.node().flag("sorted")};
}

// Makes output 0 of the selected slices of input 0.
void select_cpu(CpuCall& call, const Selection& selection, const Tensor& positions) {
  Tensor y = call.output(0, call.type(0), selection.keeping(positions.size()));
  gather_reference(selection.gathering(y.type(), positions.size()), call.input(0), positions, y);
}

Tensor find_nonzero(CpuCall& call, int input) {
  return (call.wants_reference() ? nonzero_reference : nonzero_tuned)(call.input(input), call);
}

void nonzero_cpu(CpuCall& call) { call.set_output(0, find_nonzero(call, 0)); }

void nonzero_cuda(CudaCall& call) {
  const int64_t rank = std::ssize(call.shape(0));
  if (rank > kMaxNonZeroRank) return call.decline(fmt::format("the input has rank {}", rank));
  const DeviceTensor x = call.input(0);
  const Dim count = call.new_count(capacity(x.shape));
  launch_nonzero(x, count, call.output(0, DType::kInt64, {rank, count}).data, call.recorder());
}

void compress_cpu(CpuCall& call) {
  const Selection selection = plan_compress(call);
  select_cpu(call, selection, find_nonzero(call, 1));
}

void unique_cpu(CpuCall& call) {
  const Selection selection = plan_selection(call);
  const UniqueSlices unique = unique_reference(plan_unique(call, selection), call.input(0), call);
  select_cpu(call, selection, unique.first_positions);
  call.set_output(1, unique.first_positions);
  call.set_output(2, unique.inverse);
  call.set_output(3, unique.counts);
}

void unique_cuda(CudaCall& call) {
  const Selection selection = plan_selection(call);
  const UniquePlan plan = plan_unique(call, selection);
  if (!fits_unique_kernels(plan))
    return call.decline("its slices are too large, or too many, to sort on the GPU");
  const Dim count = call.new_count(plan.slices.length.capacity());
  const auto integers = [&](int output, const Dim& length) {
    if (!call.wants_output(output)) return DeviceRef{};
    return call.output(output, DType::kInt64, {length}).data;
  };
  launch_unique(plan,
                {.x = call.input(0).data,
                 .values = call.output(0, plan.type, selection.keeping(count)).data,
                 .first_positions = integers(1, count),
                 .inverse = integers(2, plan.slices.length),
                 .counts = integers(3, count)},
                count, call.recorder());
}

}  // namespace

void register_compact(OpTable& table) {
  table.add({.op = "NonZero",
             .first_opset = 9,
             .cpu = nonzero_cpu,
             .cuda = on_cuda(nonzero_cuda),
             .exact = true,
             .cost = Cost::kSelects,
             .sized_by_data = true});
  table.add({.op = "Compress",
             .first_opset = 9,
             .cpu = compress_cpu,
             .exact = true,
             .cost = Cost::kSelects,
             .sized_by_data = true});
  table.add({.op = "Unique",
             .first_opset = 11,
             .cpu = unique_cpu,
             .cuda = on_cuda(unique_cuda),
             .exact = true,
             .cost = Cost::kSelects,
             .sized_by_data = true});
}

}  // namespace winnow
