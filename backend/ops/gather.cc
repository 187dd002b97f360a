// Gather, GatherND and GatherElements.
#include <optional>

#include "backend/ops/index_rules.h"
#include "backend/ops/op.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/reference/indexing.h"
#include "cpu_kernels/tuned/gather.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/indexing/gather.h"

namespace winnow {
namespace {

Indexing index_batches_by_tuples(const OpCall& call) {
  return index_by_tuples(call, call.node().integer("batch_dims", 0));
}

template <typename Index>
std::optional<int64_t> first_of_run(std::span<const Index> indices, const Dim& length) {
  if (indices[0] < 0 && !length.is_known()) return std::nullopt;
  const int64_t first = wrap_index(indices[0], length.low);
  if (first < 0 || first > length.low - std::ssize(indices)) return std::nullopt;
  for (int64_t i = 1; i < std::ssize(indices); ++i)
    if (indices[i] != indices[0] + i) return std::nullopt;
  return first;
}

// Where the output starts in the data, in elements, if it is one unbroken part of it.
std::optional<int64_t> start_of_view(const IndexPlan& plan, const Tensor* indices) {
  const bool picks_rows = plan.indexed.size() == 1 && plan.positions.size() == 1 &&
                          provably_equal(plan.positions[0].stride, 0) &&
                          provably_equal(plan.indexed[0].stride, 1);
  if (indices == nullptr || indices->size() == 0 || !picks_rows) return std::nullopt;
  const Dim& length = plan.indexed[0].extent;
  const std::optional<int64_t> row = indices->type() == DType::kInt32
                                         ? first_of_run(indices->values<int32_t>(), length)
                                         : first_of_run(indices->values<int64_t>(), length);
  if (!row || (*row > 0 && !plan.row_elements.is_known())) return std::nullopt;
  return *row * plan.row_elements.capacity();
}

template <Indexing (*kRule)(const OpCall&)>
void gather_on_cpu(CpuCall& call) {
  const auto [plan, shape] = kRule(call);
  const Tensor &data = call.input(0), &indices = call.input(1);
  if (const auto start = start_of_view(plan, &indices); start && !call.wants_reference())
    return call.set_output(0, data.view(to_extents(shape), *start));
  Tensor output = call.output(0, plan.type, shape);
  if (takes_reference(call)) return gather_reference(plan, data, indices, output);
  gather_tuned(plan, data, indices, output, call);
}

template <Indexing (*kRule)(const OpCall&)>
void gather_on_cuda(CudaCall& call) {
  const auto [plan, shape] = kRule(call);
  if (!fits_index_kernels(plan)) return call.decline("it has more than 8 index axes");
  const DeviceRef data = call.input(0).data;
  if (const auto start = start_of_view(plan, call.known(1)))
    return call.set_output(0, {plan.type, shape, data + *start * dtype_size(plan.type)});
  const DeviceRef indices = call.input(1).data;
  launch_fusable({plan, plan.type, {data, indices}, call.output(0, plan.type, shape).data},
                 call.recorder());
}

}  // namespace

void register_gather(OpTable& table) {
  table.add({.op = "Gather",
             .cpu = gather_on_cpu<index_along_axis>,
             .cuda = on_cuda(gather_on_cuda<index_along_axis>),
             .moved_inputs = {0},
             .exact = true,
             .may_fault = true,
             .indices = {1, bound_of_axis},
             .cost = Cost::kSelects,
             .rows = rows::gather});
  table.add({.op = "GatherND",
             .first_opset = 11,
             .cpu = gather_on_cpu<index_batches_by_tuples>,
             .cuda = on_cuda(gather_on_cuda<index_batches_by_tuples>),
             .moved_inputs = {0},
             .exact = true,
             .may_fault = true,
             .indices = {1, bounds_of_tuples},
             .cost = Cost::kSelects,
             .rows = rows::gather_nd});
  table.add({.op = "GatherElements",
             .first_opset = 11,
             .cpu = gather_on_cpu<index_each_element>,
             .cuda = on_cuda(gather_on_cuda<index_each_element>),
             .moved_inputs = {0},
             .exact = true,
             .may_fault = true,
             .indices = {1, bound_of_axis},
             .cost = Cost::kSelects,
             .rows = rows::gather_elements});
}

}  // namespace winnow
