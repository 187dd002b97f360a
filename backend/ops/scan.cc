// CumSum and CumProd.
#include "cpu_kernels/reference/scan.h"
#include "backend/ops/op.h"
#include "backend/ops/rows/rules.h"
#include "cpu_kernels/tuned/scan.h"
#include "cuda_kernels/fusion/fusable.h"

namespace winnow {
namespace {

ScanPlan plan_scan(const OpCall& call) {
  const Shape x = call.shape(0);
  return {.type = call.type(0),
          .lines = split_at_axis(x, normalize_axis(call.integer(1), std::ssize(x))),
          .exclusive = call.node().flag("exclusive"),
          .reverse = call.node().flag("reverse")};
}

void cumsum_cpu(CpuCall& call) {
  const ScanPlan plan = plan_scan(call);
  Tensor y = call.output(0, plan.type, call.shape(0));
  if (call.wants_reference()) return cumsum_reference(plan, call.input(0), y);
  cumsum_tuned(plan, call.input(0), y, call);
}

void cumsum_cuda(CudaCall& call) {
  const ScanPlan plan = plan_scan(call);
  const DeviceTensor x = call.input(0);
  launch_fusable({plan, plan.type, {x.data}, call.output(0, plan.type, x.shape).data},
                 call.recorder());
}

void cumprod_cpu(CpuCall& call) {
  const ScanPlan plan = plan_scan(call);
  Tensor y = call.output(0, plan.type, call.shape(0));
  cumprod_reference(plan, call.input(0), y);
}

}  // namespace

void register_scan(OpTable& table) {
  table.add({.op = "CumSum",
             .first_opset = 11,
             .cpu = cumsum_cpu,
             .cuda = on_cuda(cumsum_cuda),
             .host_inputs = {1},
             .cost = Cost::kSelects,
             .rows = rows::scan});
  table.add({.op = "CumProd",
             .first_opset = 26,
             .cpu = cumprod_cpu,
             .host_inputs = {1},
             .rows = rows::scan});
}

}  // namespace winnow
