// EmbeddingBag, which passes make of PyTorch's Loops over bags.
#include "cpu_kernels/reference/embedding_bag.h"

#include "backend/ops/index_rules.h"
#include "cuda_kernels/indexing/embedding_bag.h"

namespace winnow {
namespace {

// The weights are optional. So are the last two, together: there is then a bag for each start.
enum Input : uint8_t { kTable, kIds, kWeights, kStarts, kEnds, kBagCount };

struct Planned {
  EmbeddingBagPlan plan;
  Shape output;
};

Dim list_length(const OpCall& call, Input input, std::string_view what) {
  const Shape shape = call.shape(input);
  if (shape.size() != 1)
    throw invalid("the {} must have rank 1, but have shape {}", what, to_string(shape));
  return shape[0];
}

Dim count_bags(const OpCall& call) {
  const Dim starts = list_length(call, kStarts, "offsets");
  if (!call.has_input(kBagCount)) return starts;
  const Dim bags = max(call.dim(kBagCount), 0);
  if (const Dim offsets = min(starts, list_length(call, kEnds, "offsets")); bags > offsets)
    throw invalid("{} bags need more than {} offsets", bags, offsets);
  return bags;
}

Planned plan_embedding_bag(const OpCall& call) {
  const Shape table = call.shape(kTable);
  const Shape ids = call.shape(kIds);
  if (table.empty() || ids.empty()) throw invalid("neither the table nor the ids may be a scalar");
  if (call.has_input(kWeights) &&
      (table.size() != 2 || ids.size() != 1 || list_length(call, kWeights, "weights") != ids[0]))
    throw invalid("weights of shape {} do not fit ids of shape {} and a table of shape {}",
                  to_string(call.shape(kWeights)), to_string(ids), to_string(table));

  const std::string& mode = call.node().text("mode");
  const EmbeddingBagPlan plan{.kind = mode == "sum"    ? ReduceKind::kSum
                                      : mode == "mean" ? ReduceKind::kMean
                                                       : ReduceKind::kMax,
                              .type = call.type(kTable),
                              .id_type = call.type(kIds),
                              .bags = count_bags(call),
                              .ids = ids[0],
                              .lists = split_at_axis(ids, 0).inner.value(),
                              .rows = table[0].value(),
                              .row_length = split_at_axis(table, 0).inner.value()};
  Shape output = ids;
  output[0] = plan.bags;
  output.insert(output.end(), table.begin() + 1, table.end());
  return {plan, output};
}

void embedding_bag_cpu(CpuCall& call) {
  const auto [plan, shape] = plan_embedding_bag(call);
  const auto input = [&](Input i) { return call.has_input(i) ? call.input(i) : Tensor(); };
  Tensor y = call.output(0, plan.type, shape);
  embedding_bag_reference(
      plan, {input(kTable), input(kIds), input(kWeights), input(kStarts), input(kEnds)}, y, call);
}

void embedding_bag_cuda(CudaCall& call) {
  const auto [plan, shape] = plan_embedding_bag(call);
  const auto input = [&](Input i) { return call.has_input(i) ? call.input(i).data : DeviceRef(); };
  launch_embedding_bag(plan,
                       {input(kTable), input(kIds), input(kWeights), input(kStarts), input(kEnds),
                        call.output(0, plan.type, shape).data},
                       call.recorder());
}

}  // namespace

void register_embedding_bag(OpTable& table) {
  table.add({.op = "EmbeddingBag",
             .domain = kInternalDomain,
             .cpu = embedding_bag_cpu,
             .cuda = on_cuda(embedding_bag_cuda),
             .host_inputs = {kBagCount},
             .may_fault = true,
             .indices = {kIds, bound_of_axis},
             .cost = Cost::kSelects});
}

}  // namespace winnow
