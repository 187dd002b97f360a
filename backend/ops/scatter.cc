// ScatterND, ScatterElements and TensorScatter. Each writes into its data where that is dead.
#include <algorithm>

#include "backend/ops/index_rules.h"
#include "backend/ops/op.h"
#include "backend/ops/rows/rules.h"
#include "core/elements.h"
#include "cpu_kernels/reference/indexing.h"
#include "cpu_kernels/tuned/scatter.h"
#include "cuda_kernels/indexing/scatter.h"
#include "cuda_kernels/indexing/undo_log.h"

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

Extents bound_of_write_indices(const Node& node, std::span<const Extents> inputs) {
  const Extents &cache = inputs[0], &update = inputs[1];
  if (update.size() != cache.size()) return {};
  const int axis = normalize_axis(node.integer("axis", -2), std::ssize(cache));
  return {cache[axis] - update[axis] + 1};
}

// Sets the output to the data's elements, ready to be updated.
Tensor writable_data(CpuCall& call, const Tensor& updates) {
  Tensor data = call.input(0);
  if (call.may_overwrite(0)) {
    call.set_output(0, data);
    return data;
  }
  Tensor output = call.output(0, data.type(), data.extents());
  if (takes_reference(call)) {
    copy_elements(data, 0, output, 0, data.size());
  } else {
    copy_for_scatter(data, output, updates.size(), call);
  }
  return output;
}

template <ScatterPlan (*kRule)(const OpCall&)>
void scatter_on_cpu(CpuCall& call) {
  const ScatterPlan plan = kRule(call);
  Tensor output = writable_data(call, call.input(2));
  if (takes_reference(call)) return scatter_reference(plan, call.input(1), call.input(2), output);
  scatter_tuned(plan, call.input(1), call.input(2), output, call);
}

void tensor_scatter_on_cpu(CpuCall& call) {
  const CacheUpdatePlan plan = plan_tensor_scatter(call);
  const int64_t* indices = call.has_input(2) ? call.input(2).values<int64_t>().data() : nullptr;
  Tensor output = writable_data(call, call.input(1));
  update_cache_reference(plan, indices, call.input(1), output);
}

// Whether the host can tell that no two updates share a row.
bool has_distinct_rows(const IndexPlan& plan, const Tensor* indices) {
  constexpr int64_t kMostItemsToSort = 1 << 20;
  const int64_t items = plan.items.capacity();
  if (items <= 1) return true;
  if (indices == nullptr || items > kMostItemsToSort || !plan.data_rows.is_known() ||
      plan.data_rows.value() < items)
    return false;
  std::vector<int64_t> rows(items);
  try {
    for (int64_t item = 0; item < items; ++item) rows[item] = row_of_item(plan, *indices, item);
  } catch (const InvalidArgument&) {
    return false;  // The kernel reports it, after any fault of an earlier node.
  }
  std::sort(rows.begin(), rows.end());
  return std::adjacent_find(rows.begin(), rows.end()) == rows.end();
}

ScatterBuffers buffers_of(CudaCall& call, int indices, int updates) {
  const DeviceTensor data = call.input(0);
  ScatterBuffers buffers{
      .data = data.data,
      .indices = call.has_input(indices) ? call.input(indices).data : DeviceRef{},
      .updates = call.input(updates).data,
      .output = data.data};
  if (call.may_overwrite(0)) {
    buffers.all_or_nothing = call.is_callers_memory(0);
    call.set_output(0, data);
  } else {
    buffers.output = call.output(0, data.type, data.shape).data;
  }
  return buffers;
}

template <ScatterPlan (*kRule)(const OpCall&)>
void scatter_on_cuda(CudaCall& call) {
  ScatterPlan plan = kRule(call);
  if (!fits_scatter_kernels(plan))
    return call.decline("it has more than 8 index axes, or 2^31 updates");
  plan.distinct =
      plan.reduction == ScatterReduction::kNone && has_distinct_rows(plan.rows, call.known(1));
  const ScatterBuffers buffers = buffers_of(call, 1, 2);
  if (buffers.all_or_nothing)
    call.undo_with(0, launch_save_rows(plan.rows, buffers, call.recorder()));
  launch_scatter(plan, buffers, call.recorder());
}

void tensor_scatter_on_cuda(CudaCall& call) {
  const CacheUpdatePlan plan = plan_tensor_scatter(call);
  const ScatterBuffers buffers = buffers_of(call, 2, 1);
  if (buffers.all_or_nothing)
    call.undo_with(0, launch_save_cache_rows(plan, buffers, call.recorder()));
  launch_cache_update(plan, buffers, call.recorder());
}

}  // namespace

void register_scatter(OpTable& table) {
  table.add({.op = "ScatterND",
             .first_opset = 11,
             .cpu = scatter_on_cpu<plan_scatter_nd>,
             .cuda = on_cuda(scatter_on_cuda<plan_scatter_nd>),
             .exact = true,
             .may_fault = true,
             .indices = {1, bounds_of_tuples},
             .cost = Cost::kSelects});
  // The loader gives Scatter, which dates from opset 9, this name.
  table.add({.op = "ScatterElements",
             .first_opset = 9,
             .cpu = scatter_on_cpu<plan_scatter_elements>,
             .cuda = on_cuda(scatter_on_cuda<plan_scatter_elements>),
             .exact = true,
             .may_fault = true,
             .indices = {1, bound_of_axis},
             .cost = Cost::kSelects,
             .rows = rows::scatter_elements});
  table.add({.op = "TensorScatter",
             .first_opset = 24,
             .cpu = tensor_scatter_on_cpu,
             .cuda = on_cuda(tensor_scatter_on_cuda),
             .exact = true,
             .may_fault = true,
             .indices = {2, bound_of_write_indices},
             .cost = Cost::kSelects});
}

}  // namespace winnow
