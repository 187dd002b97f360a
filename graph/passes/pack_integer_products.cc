#include <algorithm>

#include "core/plans/integer_product.h"
#include "graph/load/vendor/quantized_terms.h"
#include "graph/passes/quantized.h"

namespace winnow {
namespace {

using namespace vendor;

constexpr std::string_view kPackedProduct = "PackedMatMulInteger";
enum Input : uint8_t { kA, kB, kAZero, kBZero, kAScale, kBScale, kBias };

bool follows_columns(ValueId value, int64_t columns, const Sweep& sweep) {
  return has_length(value, 1, sweep) || has_length(value, columns, sweep);
}

// The packed product that gives this value to one reader, if it has this many inputs so far.
const Node* packed_product(ValueId value, int inputs, const Sweep& sweep) {
  const Node* node = sweep.producer(value);
  const bool fits = node != nullptr && node->op == kPackedProduct &&
                    node->domain == kInternalDomain && std::ssize(node->inputs) == inputs &&
                    sweep.uses(value) == 1 && sweep.is_local(value);
  return fits ? node : nullptr;
}

void become_product(Node& node, const Node& product, const std::vector<ValueId>& more_inputs) {
  Node fused = product;
  fused.outputs = node.outputs;
  fused.inputs.insert(fused.inputs.end(), more_inputs.begin(), more_inputs.end());
  add_sources(fused, node);
  node = std::move(fused);
}

bool take_scale(Node& node, ValueId reals, ValueId scale, const Sweep& sweep) {
  const Node* cast = sweep.producer(reals, "Cast");
  if (cast == nullptr || sweep.uses(reals) != 1 || sweep.element(reals) != DType::kFloat32)
    return false;
  const Node* product = packed_product(cast->inputs[0], kAScale, sweep);
  if (product == nullptr) return false;
  const int64_t columns = product->integer("N");
  std::vector<ValueId> scales = {kNoValue, scale};
  if (const Node* both = sweep.producer(scale, "Mul")) {
    scales = both->inputs;
    if (!has_length(scales[0], 1, sweep)) std::swap(scales[0], scales[1]);
    if (!has_length(scales[0], 1, sweep)) return false;
  }
  if (!follows_columns(scales[1], columns, sweep)) return false;
  add_sources(node, *cast);
  if (const Node* both = sweep.producer(scale, "Mul")) add_sources(node, *both);
  become_product(node, *product, scales);
  return true;
}

bool take_bias(Node& node, ValueId scaled, ValueId bias, const Sweep& sweep) {
  const Node* product = packed_product(scaled, kBias, sweep);
  if (product == nullptr || !has_length(bias, product->integer("N"), sweep)) return false;
  become_product(node, *product, {bias});
  return true;
}

}  // namespace

bool has_length(ValueId value, int64_t length, const Sweep& sweep) {
  if (const Tensor* weight = sweep.weight(value))
    return weight->rank() <= 1 && weight->size() == length;
  if (const Node* quantize = sweep.producer(value, "DynamicQuantizeLinear"))
    return length == 1 && value != quantize->outputs[0];
  const Model& model = sweep.model();
  const auto& shape = model.values[value].type.shape;
  return shape && std::ranges::count(model.main.inputs, value) > 0 &&
         (shape->empty() ? length == 1 : shape->size() == 1 && shape->front().length == length);
}

bool pack_integer_weights(Node& node, Sweep& sweep) {
  if (!is_op(node, "MatMulInteger")) return false;
  const Tensor* b = sweep.tensor(node.inputs[kB]);
  if (b == nullptr || b->rank() != 2) return false;
  const int64_t depth = b->extents()[0], columns = b->extents()[1];
  const ValueId a_zero = input_at(node, kAZero), b_zero = input_at(node, kBZero);
  if ((a_zero != kNoValue && !has_length(a_zero, 1, sweep)) ||
      (b_zero != kNoValue && !follows_columns(b_zero, columns, sweep)))
    return false;
  const PanelPlan plan = integer_panels(1, depth, columns, b->type() == DType::kInt8);
  return expand_in_place(node, sweep, [&](Expansion& add) {
    const Term panels = in_panels(add, add.input(kB), {{}, plan.fields, plan.offset, true});
    return add.call(kInternalDomain, kPackedProduct,
                    {add.input(kA), panels, add.input(kAZero), add.input(kBZero)}, {DType::kInt32},
                    {{"K", depth}, {"N", columns}})[0];
  });
}

bool fuse_integer_scaling(Node& node, Sweep& sweep) {
  if (!is_any_of(node, {"Mul", "Add"})) return false;
  const auto take = node.op == "Mul" ? take_scale : take_bias;
  const ValueId first = node.inputs[0], second = node.inputs[1];
  if (!take(node, first, second, sweep)) take(node, second, first, sweep);
  return false;
}

}  // namespace winnow
