#include <algorithm>

#include "graph/passes/passes.h"

namespace winnow {
namespace {

// A table may be dequantised and then cast.
constexpr std::size_t kLongestChain = 3;

// The conversions from a weight to `value`, first to last; none if it is not made so.
std::vector<const Node*> conversions_to(ValueId value, const Sweep& sweep) {
  std::vector<const Node*> chain;
  while (sweep.weight(value) == nullptr) {
    const Node* node = sweep.producer(value);
    if (node == nullptr || !is_conversion(*node) || chain.size() == kLongestChain) return {};
    chain.insert(chain.begin(), node);
    value = node->inputs[0];
  }
  return chain;
}

bool is_per_tensor(const Node& conversion, const Sweep& sweep) {
  if (conversion.op == "Cast") return true;
  const Tensor* scale = sweep.weight(conversion.inputs[1]);
  return scale != nullptr && scale->size() == 1 && conversion.integer("block_size", 0) == 0;
}

// Adds a copy of a node that reads other values, and gives its result.
ValueId repeat(const Node& original, std::vector<ValueId> inputs, Builder& add) {
  return add.add(original.op, add.element(original.outputs[0]), std::move(inputs),
                 original.attributes);
}

int64_t wrap_axis(int64_t axis, const Tensor& table) {
  return axis < 0 ? axis + table.rank() : axis;
}

// For scales that vary along an axis. Flat indices keep the table's axes where they are, so the
// scales either still fit, or are gathered likewise. Gives kNoValue where neither holds.
ValueId gather_quantized(const Node& gather, const Node& dequantize, Sweep& sweep, Builder& add) {
  if (gather.op != "Gather") return kNoValue;
  const Tensor table = *sweep.weight(dequantize.inputs[0]);
  const int64_t axis = wrap_axis(gather.integer("axis"), table);
  const bool on_scaled_axis = axis == wrap_axis(dequantize.integer("axis"), table);
  const bool is_blocked = dequantize.integer("block_size") > 0;
  if (axis < 0 || axis >= table.rank() || (is_blocked && on_scaled_axis)) return kNoValue;

  // The scales must be as long as the table, or a wrong model might now run.
  const int64_t scale_axis = is_blocked ? axis : 0;
  std::vector<ValueId> inputs = dequantize.inputs;
  const auto is_gathered = [&](std::size_t at) {
    return inputs[at] != kNoValue && (is_blocked || on_scaled_axis);
  };
  for (std::size_t at = 1; at < inputs.size(); ++at) {
    const Tensor* scale = sweep.weight(inputs[at]);
    if (is_gathered(at) && (scale == nullptr || scale->rank() <= scale_axis ||
                            scale->extents()[scale_axis] != table.extents()[axis]))
      return kNoValue;
  }

  const ValueId flat = add.reshape(gather.inputs[1], add.list({-1}));
  for (std::size_t at = 0; at < inputs.size(); ++at)
    if (at == 0 || is_gathered(at))
      inputs[at] = add.add("Gather", add.element(inputs[at]), {inputs[at], flat},
                           {{"axis", at == 0 ? axis : scale_axis}});
  const auto split = table.extents().begin() + axis;
  const ValueId shape =
      add.concat({add.list({table.extents().begin(), split}), add.shape_of(gather.inputs[1]),
                  add.list({split + 1, table.extents().end()})});
  return add.reshape(repeat(dequantize, std::move(inputs), add), shape);
}

}  // namespace

bool convert_after_gather(Node& node, Sweep& sweep) {
  if (!is_any_of(node, {"Gather", "GatherND", "GatherElements"})) return false;
  const std::vector<const Node*> chain = conversions_to(node.inputs[0], sweep);
  const auto is_uniform = [&](const Node* conversion) { return is_per_tensor(*conversion, sweep); };
  if (chain.empty() || !std::all_of(chain.begin() + 1, chain.end(), is_uniform)) return false;

  Node origin = node;
  for (const Node* conversion : chain) add_sources(origin, *conversion);
  Builder add = sweep.builder(origin);
  auto next = chain.begin();
  ValueId value = kNoValue;
  if (is_uniform(*next)) {
    const ValueId table = chain[0]->inputs[0];
    value = add.add(node.op, add.element(table), {table, node.inputs[1]}, node.attributes);
  } else {
    value = gather_quantized(node, **next++, sweep, add);
    if (value == kNoValue) return false;
  }
  for (; next != chain.end(); ++next) {
    std::vector<ValueId> inputs = (*next)->inputs;
    inputs[0] = value;
    value = repeat(**next, std::move(inputs), add);
  }
  sweep.replace(node, node.outputs[0], value);
  return true;
}

}  // namespace winnow
