// Exporters spell LayerNormalization out below opset 17, and Gelu below 20. Each of their steps
// would be a pass over the tensor.
#include <cmath>
#include <numbers>

#include "graph/passes/passes.h"

namespace winnow {
namespace {

// Walks back from a node through float values that nothing else reads.
class Chain {
 public:
  explicit Chain(const Sweep& sweep) : sweep_(sweep) {}

  // The node of this op that gives `value` to that many readers, or null.
  const Node* take(ValueId value, std::string_view op, int readers = 1) {
    const Node* node = sweep_.producer(value, op);
    if (node == nullptr || sweep_.uses(value) != readers || !sweep_.is_local(value)) return nullptr;
    return nodes_.emplace_back(node);
  }

  // The same for either operand of `node`, which may be null. The other goes to `other`.
  const Node* take_operand(const Node* node, std::string_view op, ValueId& other) {
    for (int at = 0; node != nullptr && at < 2; ++at) {
      other = node->inputs[1 - at];
      if (const Node* found = take(node->inputs[at], op)) return found;
    }
    return nullptr;
  }

  std::optional<float> scalar(ValueId value) const {
    const Tensor* x = sweep_.tensor(value);
    if (x == nullptr || x->rank() != 0 || x->type() != DType::kFloat32) return std::nullopt;
    return x->values<float>()[0];
  }

  bool is_near(ValueId value, double number) const {
    constexpr double kTolerance = 1e-7;
    const std::optional<float> x = scalar(value);
    return x && std::abs(*x - number) <= kTolerance * number;
  }

  // Its operand, if `node` is a mean along the last axis that keeps it.
  ValueId averaged(const Node* node) const {
    const bool fits = node != nullptr && node->integer("keepdims", 1) != 0 &&
                      sweep_.integer(input_at(*node, 1)) == -1;
    return fits ? node->inputs[0] : kNoValue;
  }

  void become(Node& node, std::string_view op, std::vector<ValueId> inputs,
              std::vector<Attribute> attributes = {}) const {
    for (const Node* taken : nodes_) add_sources(node, *taken);
    winnow::become(node, op, std::move(inputs), std::move(attributes));
  }

 private:
  const Sweep& sweep_;
  std::vector<const Node*> nodes_;
};

}  // namespace

// (x - mean) / sqrt(mean((x - mean)^2) + epsilon) * scale + bias
bool fuse_layer_norm(Node& node, Sweep& sweep) {
  if (!is_op(node, "Add") || sweep.element(node.outputs[0]) != DType::kFloat32) return false;
  Chain chain(sweep);
  ValueId bias = kNoValue, scale = kNoValue, epsilon = kNoValue;
  const Node* quotient = chain.take_operand(chain.take_operand(&node, "Mul", bias), "Div", scale);
  if (quotient == nullptr) return false;
  const Node* centred = chain.take(quotient->inputs[0], "Sub", 2);
  const Node* root = chain.take(quotient->inputs[1], "Sqrt");
  if (centred == nullptr || root == nullptr) return false;
  const Node* variance =
      chain.take_operand(chain.take(root->inputs[0], "Add"), "ReduceMean", epsilon);
  const Node* squares = chain.take(chain.averaged(variance), "Pow");
  const ValueId x = centred->inputs[0];
  const auto is_row = [&](ValueId value) {
    return sweep.weight(value) != nullptr && sweep.weight(value)->rank() == 1;
  };
  if (squares != nullptr && squares->inputs[0] == centred->outputs[0] &&
      chain.scalar(squares->inputs[1]) == 2 && chain.scalar(epsilon) && is_row(scale) &&
      is_row(bias) && chain.averaged(chain.take(centred->inputs[1], "ReduceMean")) == x)
    chain.become(node, "LayerNormalization", {x, scale, bias},
                 {{"epsilon", chain.scalar(epsilon).value_or(0)}});
  return false;
}

// x * (erf(x / sqrt(2)) + 1) * 0.5
bool fuse_gelu(Node& node, Sweep& sweep) {
  if (!is_op(node, "Mul")) return false;
  Chain chain(sweep);
  ValueId half = kNoValue, x = kNoValue, one = kNoValue;
  const Node* sum = chain.take_operand(chain.take_operand(&node, "Mul", half), "Add", x);
  const Node* erf = chain.take_operand(sum, "Erf", one);
  const Node* quotient = erf != nullptr ? chain.take(erf->inputs[0], "Div") : nullptr;
  if (quotient != nullptr && quotient->inputs[0] == x && chain.scalar(half) == 0.5F &&
      chain.scalar(one) == 1 && chain.is_near(quotient->inputs[1], std::numbers::sqrt2))
    chain.become(node, "Gelu", {x});
  return false;
}

}  // namespace winnow
