#include "backend/ops/topk.h"

#include "backend/ops/rows/rules.h"
#include "core/fault.h"
#include "cpu_kernels/reference/topk.h"
#include "cpu_kernels/tuned/topk.h"
#include "cuda_kernels/select/topk.h"

namespace winnow {

TopK plan_topk(const OpCall& call, Shape shape, const Dim& requested) {
  const int axis = normalize_axis(call.node().integer("axis", -1), std::ssize(shape));
  const auto [outer, length, inner] = split_at_axis(shape, axis);
  shape[axis] = clamp(requested, 0, length.capacity());

  const bool kernel_checks = !(requested.is_known() && length.is_known()) && capacity(shape) > 0;
  if (!kernel_checks && (requested < 0 || requested > length))
    throw_fault({FaultKind::kTooManyRequested, 0, requested.value(), length.value()});
  return {{.outer = outer,
           .length = length,
           .inner = inner,
           .k = shape[axis],
           .requested = requested,
           .type = call.type(0),
           .largest = call.node().integer("largest", 1) != 0},
          std::move(shape)};
}

void topk_on_cpu(const TopKPlan& plan, const Tensor& x, Tensor& values, Tensor& indices,
                 CpuCall& call) {
  const bool is_tuned = !call.wants_reference() && plan.length.value() <= kMaxSelectLength;
  (is_tuned ? topk_tuned : topk_reference)(plan, x, values, indices, call);
}

bool decline_unless_selectable(CudaCall& call, const TopKPlan& plan) {
  if (plan.length.capacity() <= kMaxSelectLength) return false;
  call.decline(fmt::format("its rows have {} elements", plan.length));
  return true;
}

namespace {

void topk_cpu(CpuCall& call) {
  const auto [plan, shape] = plan_topk(call, call.shape(0), call.dim(1));
  Tensor values = call.output(0, plan.type, shape);
  Tensor indices = call.output(1, DType::kInt64, shape);
  if (values.size() > 0) topk_on_cpu(plan, call.input(0), values, indices, call);
}

void topk_cuda(CudaCall& call) {
  const auto [plan, shape] = plan_topk(call, call.shape(0), call.dim(1));
  if (decline_unless_selectable(call, plan)) return;
  const DeviceRef values = call.output(0, plan.type, shape).data;
  const DeviceRef indices = call.output(1, DType::kInt64, shape).data;
  if (capacity(shape) > 0) launch_topk(plan, call.input(0).data, values, indices, call.recorder());
}

}  // namespace

void register_topk(OpTable& table) {
  table.add({.op = "TopK",
             .cpu = topk_cpu,
             .cuda = on_cuda(topk_cuda),
             .host_inputs = {1},
             .exact = true,
             .may_fault = true,
             .cost = Cost::kSelects,
             .rows = rows::top_k});
}

}  // namespace winnow
