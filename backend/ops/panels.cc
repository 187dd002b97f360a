// PackPanels, which lays a product's weights out as core/plans/panels.h says. Constant folding runs
// it while the model loads, so that only the packed form stays in memory.
#include "backend/ops/nn/arguments.h"
#include "backend/ops/packed_operands.h"
#include "cuda_kernels/nn/integer_product.h"

namespace winnow {
namespace {

// With `columns`, the input is that many equal runs of elements, whatever its shape. Otherwise it
// is matrices of [depth, columns].
PanelPlan plan_panels(const OpCall& call) {
  const Node& node = call.node();
  const Extents x = input_extents(call, 0);
  PanelPlan plan{.transposed = node.has("columns"),
                 .element_bytes = dtype_size(call.type(0)),
                 .fields = static_cast<int>(node.integer("fields", 1)),
                 .offset = static_cast<int>(node.integer("offset", 0)),
                 .with_sums = node.flag("with_sums")};
  if (plan.transposed) {
    plan.columns = node.integer("columns");
    plan.depth = element_count(x) / std::max<int64_t>(plan.columns, 1);
    if (plan.depth * plan.columns != element_count(x))
      throw invalid("shape {} does not hold {} equal columns", to_string(x), plan.columns);
  } else {
    if (x.size() < 2) throw invalid("weights of shape {} are no matrix", to_string(x));
    plan.matrices = element_count(std::span(x).first(x.size() - 2));
    plan.depth = x[x.size() - 2];
    plan.columns = x.back();
  }
  return plan;
}

// [matrices, panels, steps, the elements of one step]
Extents packed_extents(const PanelPlan& plan) {
  return {plan.matrices, plan.padded_columns() / kPanelColumns, plan.steps(),
          kPanelColumns * plan.cell_bytes() / plan.element_bytes};
}

void pack_cpu(CpuCall& call) { call.set_output(0, packed_input(call, 0, plan_panels(call))); }

void pack_cuda(CudaCall& call) {
  const PanelPlan plan = plan_panels(call);
  const DeviceRef x = call.input(0).data;
  launch_pack_panels(plan, x, call.output(0, call.type(0), to_shape(packed_extents(plan))).data,
                     call.recorder());
}

}  // namespace

Tensor packed_input(CpuCall& call, int input, const PanelPlan& plan) {
  const Tensor& x = call.input(input);
  Tensor y = call.allocate(x.type(), packed_extents(plan));
  if (y.size() == 0) return y;
  call.wants_reference() ? pack_panels_reference(plan, x.data(), y.mutable_data())
                         : pack_panels_tuned(plan, x.data(), y.mutable_data(), call.threads());
  return y;
}

DeviceRef buffer_if_any(CudaCall& call, int input) {
  return call.has_input(input) ? call.input(input).data : DeviceRef{};
}

void register_panels(OpTable& table) {
  table.add({.op = "PackPanels",
             .domain = kInternalDomain,
             .cpu = pack_cpu,
             .cuda = on_cuda(pack_cuda),
             .exact = true});
}

}  // namespace winnow
