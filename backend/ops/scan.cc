// CumSum and CumProd.
#include "cpu_kernels/reference/scan.h"
#include "backend/op.h"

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
  cumsum_reference(plan, call.input(0), y);
}

void cumprod_cpu(CpuCall& call) {
  const ScanPlan plan = plan_scan(call);
  Tensor y = call.output(0, plan.type, call.shape(0));
  cumprod_reference(plan, call.input(0), y);
}

}  // namespace

void register_scan(OpTable& table) {
  table.add({.op = "CumSum", .first_opset = 11, .cpu = cumsum_cpu, .host_inputs = {1}});
  table.add({.op = "CumProd", .first_opset = 26, .cpu = cumprod_cpu, .host_inputs = {1}});
}

}  // namespace winnow
