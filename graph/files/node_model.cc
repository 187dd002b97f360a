#include "graph/files/node_model.h"

#include <map>
#include <set>

#include "core/errors.h"
#include "graph/edit.h"
#include "graph/load/onnx/formats.h"
#include "graph/load/schema.h"

namespace winnow {
namespace {

// Ops that meant something else before an opset. Any other node fits the Builder's.
int opset_of(const Node& node) {
  constexpr std::pair<std::string_view, int> kChanges[] = {{"BatchNormalization", 14},
                                                           {"GroupNormalization", 21},
                                                           {"Hardmax", 13},
                                                           {"LogSoftmax", 13},
                                                           {"Scan", 9},
                                                           {"Softmax", 13}};
  if (!node.domain.empty()) return node.opset;
  for (const auto& [op, since] : kChanges)
    if (node.op == op && node.opset < since) return node.opset;
  return Schema::newest(node.domain, node.op) ? std::max(node.opset, kBuilderOpset) : node.opset;
}

class Writer {
 public:
  explicit Writer(const Model& model) : model_(model) {}

  std::string write(const Node& node, std::span<const ValueType> inputs,
                    std::span<const ValueType> outputs) {
    std::vector<ValueId> read = node.inputs;
    read.insert(read.end(), node.captures.begin(), node.captures.end());
    if (inputs.size() != read.size() || outputs.size() != node.outputs.size())
      throw invalid("node '{}' needs {} input and {} output types, not {} and {}", node.name,
                    read.size(), node.outputs.size(), inputs.size(), outputs.size());
    find_opsets(node);
    for (std::size_t at = 0; at < read.size(); ++at)
      if (read[at] != kNoValue && !names_.contains(read[at]))
        result_.graph.inputs.push_back({define(read[at]), inputs[at]});
    result_.graph.nodes.push_back(convert(node));
    for (std::size_t at = 0; at < outputs.size(); ++at)
      if (node.outputs[at] != kNoValue)
        result_.graph.outputs.push_back({use(node.outputs[at]), outputs[at]});
    return write_model(result_);
  }

 private:
  void find_opsets(const Node& node) {
    if (node.domain == kInternalDomain)
      throw invalid("node '{}' is winnow's own op {}; turn rewrites off", node.name, node.op);
    int& opset = result_.opsets.emplace(node.domain, opset_of(node)).first->second;
    opset = std::min(opset, opset_of(node));
    for (const Graph* body : subgraphs(node))
      for (const Node& inner : body->nodes) find_opsets(inner);
  }

  // Names need not be unique in the IR, but must be in ONNX.
  std::string define(ValueId value) {
    if (value == kNoValue) return "";
    std::string name = model_.values[value].name;
    while (name.empty() || !taken_.insert(name).second) name += fmt::format("_{}", value);
    return names_[value] = name;
  }

  // Whatever has no name yet is a constant of a body.
  std::string use(ValueId value) {
    if (value == kNoValue) return "";
    if (!names_.contains(value))
      result_.graph.initializers.push_back({define(value), model_.values[value].constant.value()});
    return names_[value];
  }

  SourceNode convert(const Node& node) {
    SourceNode source{.name = node.name, .op = node.op, .domain = node.domain};
    for (const ValueId input : node.inputs) source.inputs.push_back(use(input));
    // The loader adds the defaults of newer versions too.
    const auto schema = Schema::find(node.domain, node.op, result_.opsets.at(node.domain));
    for (const Attribute& attribute : node.attributes) {
      if (schema && !schema->has_attribute(attribute.name)) continue;
      SourceAttribute& written = source.attributes.emplace_back(SourceAttribute{attribute});
      if (const auto* body = std::get_if<std::shared_ptr<Graph>>(&attribute.value))
        written.graph = std::make_shared<SourceGraph>(convert(**body));
    }
    for (const ValueId output : node.outputs) source.outputs.push_back(define(output));
    return source;
  }

  SourceGraph convert(const Graph& graph) {
    SourceGraph source;
    for (const ValueId input : graph.inputs)
      source.inputs.push_back({define(input), model_.values[input].type});
    for (const Node& node : graph.nodes) source.nodes.push_back(convert(node));
    for (const ValueId output : graph.outputs) {
      const ValueInfo& info = model_.values[output];
      // ONNX does not let a body return an outer value.
      if (info.constant) {
        const std::string outer = use(output);
        source.nodes.push_back({.op = "Identity", .inputs = {outer}, .outputs = {define(output)}});
      }
      source.outputs.push_back({use(output), info.type});
    }
    return source;
  }

  const Model& model_;
  SourceModel result_;
  std::map<ValueId, std::string> names_;
  std::set<std::string> taken_;
};

}  // namespace

std::string write_node_model(const Model& model, const Node& node,
                             std::span<const ValueType> inputs,
                             std::span<const ValueType> outputs) {
  return Writer(model).write(node, inputs, outputs);
}

}  // namespace winnow
