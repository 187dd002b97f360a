// ScatterND, ScatterElements and TensorScatter. Each writes into its data where that is dead.
#include "backend/index_rules.h"
#include "backend/op.h"
#include "core/elements.h"
#include "cpu_kernels/reference/indexing.h"

namespace winnow {
namespace {

ScatterReduction reduction_of(const OpCall& call) {
  const std::string_view name = call.node().text("reduction", "none");
  if (name == "none") return ScatterReduction::kNone;
  if (name == "add") return ScatterReduction::kAdd;
  if (name != "mul" && name != "min" && name != "max")
    throw invalid("reduction '{}' is not none, add, mul, min or max", name);

  const DType type = call.type(0);
  const bool is_complex = type == DType::kComplex64 || type == DType::kComplex128;
  if (type == DType::kString || (is_complex && name != "mul"))
    throw invalid("reduction '{}' has no meaning for {}", name, type);
  if (name == "mul") return ScatterReduction::kMul;
  return name == "min" ? ScatterReduction::kMin : ScatterReduction::kMax;
}

ScatterPlan plan_scatter(const OpCall& call, Indexing indexing) {
  if (!same_shape(call.shape(2), indexing.items_shape))
    throw invalid("updates are {}, but data {} and indices {} need {}", to_string(call.shape(2)),
                  to_string(call.shape(0)), to_string(call.shape(1)),
                  to_string(indexing.items_shape));
  return {std::move(indexing.plan), reduction_of(call)};
}

ScatterPlan plan_scatter_nd(const OpCall& call) {
  return plan_scatter(call, index_by_tuples(call, 0));
}

ScatterPlan plan_scatter_elements(const OpCall& call) {
  return plan_scatter(call, index_each_element(call));
}

CacheUpdatePlan plan_tensor_scatter(const OpCall& call) {
  const Shape cache = call.shape(0), update = call.shape(1);
  const int rank = static_cast<int>(cache.size());
  const int axis = normalize_axis(call.node().integer("axis", -2), rank);
  if (axis == 0) throw invalid("the sequence axis cannot be 0, which is the batch");
  const std::string_view mode = call.node().text("mode", "linear");
  if (mode != "linear" && mode != "circular")
    throw invalid("mode '{}' is not linear or circular", mode);

  bool fits = update.size() == cache.size();
  for (int i = 0; fits && i < rank; ++i)
    fits = i == axis ? update[i] <= cache[i] : update[i] == cache[i];
  if (!fits)
    throw invalid("update {} does not fit in cache {} along axis {}", to_string(update),
                  to_string(cache), axis);
  if (call.has_input(2) && !same_shape(call.shape(2), std::span(cache).first(1)))
    throw invalid("write_indices are {}, but the batch is {}", to_string(call.shape(2)), cache[0]);
  return {.type = call.type(0),
          .batch = cache[0],
          .lines = product(cache, 1, axis),
          .length = cache[axis],
          .written = update[axis],
          .row_elements = product(cache, axis + 1, rank),
          .circular = mode == "circular"};
}

// Sets the output to the data's elements, ready to be updated.
Tensor writable_data(CpuCall& call) {
  Tensor data = call.input(0);
  if (call.may_overwrite(0)) {
    call.set_output(0, data);
    return data;
  }
  Tensor output = call.output(0, data.type(), data.extents());
  copy_elements(data, 0, output, 0, data.size());
  return output;
}

template <ScatterPlan (*kRule)(const OpCall&)>
void scatter_on_cpu(CpuCall& call) {
  const ScatterPlan plan = kRule(call);
  Tensor output = writable_data(call);
  scatter_reference(plan, call.input(1), call.input(2), output);
}

void tensor_scatter_on_cpu(CpuCall& call) {
  const CacheUpdatePlan plan = plan_tensor_scatter(call);
  const int64_t* indices = call.has_input(2) ? call.input(2).values<int64_t>().data() : nullptr;
  Tensor output = writable_data(call);
  update_cache_reference(plan, indices, call.input(1), output);
}

}  // namespace

void register_scatter(OpTable& table) {
  table.add({.op = "ScatterND", .first_opset = 11, .cpu = scatter_on_cpu<plan_scatter_nd>});
  // The loader gives Scatter, which dates from opset 9, this name.
  table.add(
      {.op = "ScatterElements", .first_opset = 9, .cpu = scatter_on_cpu<plan_scatter_elements>});
  table.add({.op = "TensorScatter", .first_opset = 24, .cpu = tensor_scatter_on_cpu});
}

}  // namespace winnow
