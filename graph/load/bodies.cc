#include "graph/load/bodies.h"

#include "core/errors.h"
#include "graph/edit.h"

namespace winnow {
namespace {

constexpr int kLoopControlInputs = 2;  // The trip count and the condition.

ValueType tensor_of(DType element) { return {.kind = ValueKind::kTensor, .element = element}; }

std::vector<ValueType> output_types(const Model& model, const Node& node, std::string_view name,
                                    std::size_t expected) {
  const Graph& body = node.graph(name);
  if (body.outputs.size() != expected)
    throw error<InvalidModel>("'{}' must have {} outputs, not {}", name, expected,
                              body.outputs.size());
  std::vector<ValueType> types;
  for (const ValueId output : body.outputs)
    types.emplace_back(model.values[output].type).shape = {};
  return types;
}

void expect_alike(const ValueType& a, const ValueType& b, std::string_view what, std::size_t at) {
  if (a.element == DType::kUndefined || b.element == DType::kUndefined) return;
  if (a.kind != b.kind || a.element != b.element)
    throw error<InvalidModel>("{} {} is both {} and {}", what, at, to_string(a), to_string(b));
}

std::vector<ValueType> if_types(const Model& model, const Node& node) {
  std::vector<ValueType> types = output_types(model, node, "then_branch", node.outputs.size());
  const std::vector<ValueType> others = output_types(model, node, "else_branch", types.size());
  for (std::size_t at = 0; at < types.size(); ++at) {
    expect_alike(types[at], others[at], "output", at);
    types[at].optional |= others[at].optional;
  }
  return types;
}

// The first `count` results are fed back to the body's inputs from `first` on.
void check_carried(const Model& model, const Node& node, std::span<const ValueType> results,
                   std::size_t first, int64_t count) {
  if (count < 0 || count > std::ssize(results))
    throw error<InvalidModel>("it cannot carry {} values with {} outputs", count, results.size());
  for (int64_t at = 0; at < count; ++at)
    expect_alike(model.values[node.graph("body").inputs[first + at]].type, results[at],
                 "carried value", at);
}

std::vector<ValueType> loop_types(const Model& model, const Node& node) {
  std::vector<ValueType> types = output_types(model, node, "body", node.outputs.size() + 1);
  expect_alike(types[0], tensor_of(DType::kBool), "the body's output", 0);
  types.erase(types.begin());
  check_carried(model, node, types, kLoopControlInputs,
                std::ssize(node.inputs) - kLoopControlInputs);
  return types;
}

std::vector<ValueType> scan_types(const Model& model, const Node& node) {
  const int64_t inputs = std::ssize(node.graph("body").inputs);
  const int64_t scanned = node.integer("num_scan_inputs");
  if (scanned < 1 || scanned > inputs)
    throw error<InvalidModel>("num_scan_inputs = {} is outside [1, {}]", scanned, inputs);
  std::vector<ValueType> types = output_types(model, node, "body", node.outputs.size());
  check_carried(model, node, types, 0, inputs - scanned);
  return types;
}

}  // namespace

bool is_control_flow(const Node& node) {
  return is_op(node, "If") || is_op(node, "Loop") || is_op(node, "Scan") ||
         is_op(node, "SequenceMap");
}

std::vector<ValueType> body_input_types(const Node& node, std::span<const ValueType> inputs) {
  if (node.op == "If") return {};
  std::vector<ValueType> types(inputs.begin(), inputs.end());
  if (node.op == "Loop") {
    types[0] = tensor_of(DType::kInt64);
    types[1] = tensor_of(DType::kBool);
  } else if (node.op == "SequenceMap") {
    for (ValueType& type : types) type = tensor_of(type.element);
  } else if (node.opset == 8) {
    types.erase(types.begin());  // Scan-8's sequence lengths.
  }
  return types;
}

std::vector<ValueType> control_flow_output_types(const Model& model, const Node& node) {
  if (node.op == "If") return if_types(model, node);
  if (node.op == "Loop") return loop_types(model, node);
  if (node.op == "Scan") return scan_types(model, node);
  std::vector<ValueType> types = output_types(model, node, "body", node.outputs.size());
  for (ValueType& type : types) type.kind = ValueKind::kSequence;
  return types;
}

}  // namespace winnow
