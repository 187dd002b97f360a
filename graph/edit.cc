#include "graph/edit.h"

#include <algorithm>
#include <unordered_set>

#include "core/errors.h"
#include "graph/load/schema.h"

namespace winnow {
namespace {

// Appends to `outer` what the graph reads but does not define.
void find_captures(const Model& model, Graph& graph, std::vector<ValueId>& outer) {
  std::unordered_set<ValueId> known(graph.inputs.begin(), graph.inputs.end());
  const auto read = [&](const std::vector<ValueId>& values) {
    for (const ValueId value : values)
      if (value != kNoValue && !model.values[value].constant && known.insert(value).second)
        outer.push_back(value);
  };
  for (Node& node : graph.nodes) {
    node.captures.clear();
    for (Graph* body : subgraphs(node)) find_captures(model, *body, node.captures);
    std::sort(node.captures.begin(), node.captures.end());
    node.captures.erase(std::unique(node.captures.begin(), node.captures.end()),
                        node.captures.end());
    read(node.inputs);
    read(node.captures);
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  read(graph.outputs);
}

}  // namespace

Builder::Builder(Model& model, std::vector<Node>& nodes, const Node& origin)
    : model_(model), nodes_(nodes), name_(origin.name), sources_(origin.sources) {}

ValueId Builder::constant(Tensor tensor) {
  const ValueId value = add_value(model_, {.name = name_ + "/constant"});
  set_constant(model_.values[value], std::move(tensor));
  return value;
}

ValueId Builder::list(const std::vector<int64_t>& values) {
  return constant(Tensor::of({std::ssize(values)}, values));
}

ValueId Builder::add(std::string_view op, DType type, std::vector<ValueId> inputs,
                     std::vector<Attribute> attributes) {
  const ValueId output =
      add_value(model_, {.name = fmt::format("{}/{}_{}", name_, op, model_.values.size()),
                         .type = {.kind = ValueKind::kTensor, .element = type}});
  define(output, op, std::move(inputs), std::move(attributes));
  return output;
}

void Builder::define(ValueId output, std::string_view op, std::vector<ValueId> inputs,
                     std::vector<Attribute> attributes) {
  Node& node = nodes_.emplace_back();
  node.name = fmt::format("{}/{}", name_, op);
  node.outputs = {output};
  node.sources = sources_;
  become(node, op, std::move(inputs), std::move(attributes));
}

ValueId Builder::cast(ValueId value, DType type) {
  if (element(value) == type) return value;
  return add("Cast", type, {value}, {{"to", static_cast<int64_t>(type)}});
}

ValueId Builder::concat(std::vector<ValueId> parts, int64_t axis) {
  const DType type = element(parts[0]);
  return add("Concat", type, std::move(parts), {{"axis", axis}});
}

ValueId Builder::reshape(ValueId value, ValueId shape) {
  return add("Reshape", element(value), {value, shape}, {{"allowzero", int64_t{1}}});
}

ValueId add_value(Model& model, ValueInfo info) {
  model.values.push_back(std::move(info));
  return static_cast<ValueId>(model.values.size() - 1);
}

void set_constant(ValueInfo& info, Value value) {
  if (value.kind() == ValueKind::kTensor) {
    info.type.kind = ValueKind::kTensor;
    info.type.element = value.tensor().type();
  }
  // A copy of its own, so that it does not keep alive what a run appends to it.
  if (value.kind() == ValueKind::kSequence) value = Sequence(value.sequence());
  info.constant = std::move(value);
}

const Tensor* constant_tensor(const Model& model, ValueId value) {
  if (value == kNoValue) return nullptr;
  const std::optional<Value>& constant = model.values[value].constant;
  return constant && constant->kind() == ValueKind::kTensor ? &constant->tensor() : nullptr;
}

ValueId input_at(const Node& node, int position) {
  return position < std::ssize(node.inputs) ? node.inputs[position] : kNoValue;
}

bool is_op(const Node& node, std::string_view op) { return node.op == op && node.domain.empty(); }

void become(Node& node, std::string_view op, std::vector<ValueId> inputs,
            std::vector<Attribute> attributes) {
  node.op = op;
  node.domain.clear();
  node.opset = kBuilderOpset;
  node.inputs = std::move(inputs);
  node.attributes = std::move(attributes);
  Schema::newest(node.domain, node.op)->add_defaults(node);
}

void set_attribute(Node& node, Attribute attribute) {
  drop_attribute(node, attribute.name);
  node.attributes.push_back(std::move(attribute));
}

void drop_attribute(Node& node, std::string_view name) {
  std::erase_if(node.attributes, [&](const Attribute& each) { return each.name == name; });
}

std::vector<Graph*> subgraphs(const Node& node) {
  std::vector<Graph*> bodies;
  for (const Attribute& attribute : node.attributes)
    if (const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute.value))
      bodies.push_back(body->get());
  return bodies;
}

void update_captures(Model& model) {
  std::vector<ValueId> none;
  find_captures(model, model.main, none);
}

}  // namespace winnow
