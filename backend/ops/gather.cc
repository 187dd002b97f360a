// Gather, GatherND and GatherElements.
#include "backend/index_rules.h"
#include "backend/op.h"
#include "cpu_kernels/reference/indexing.h"

namespace winnow {
namespace {

Indexing index_batches_by_tuples(const OpCall& call) {
  return index_by_tuples(call, call.node().integer("batch_dims", 0));
}

template <Indexing (*kRule)(const OpCall&)>
void gather_on_cpu(CpuCall& call) {
  const auto [plan, shape] = kRule(call);
  Tensor output = call.output(0, plan.type, shape);
  gather_reference(plan, call.input(0), call.input(1), output);
}

}  // namespace

void register_gather(OpTable& table) {
  table.add({.op = "Gather", .cpu = gather_on_cpu<index_along_axis>, .moved_inputs = {0}});
  table.add({.op = "GatherND", .first_opset = 11, .cpu = gather_on_cpu<index_batches_by_tuples>});
  table.add({.op = "GatherElements", .first_opset = 11, .cpu = gather_on_cpu<index_each_element>});
}

}  // namespace winnow
