#include "graph/load/overridable.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/elements.h"
#include "core/errors.h"

namespace winnow {
namespace {

using Copies = std::unordered_map<std::string_view, std::vector<const NamedValue*>>;

void collect(const SourceGraph& graph, Copies& copies) {
  for (const NamedValue& initializer : graph.initializers)
    if (const auto found = copies.find(initializer.name); found != copies.end())
      found->second.push_back(&initializer);
  for (const SourceNode& node : graph.nodes)
    for (const SourceAttribute& attribute : node.attributes)
      if (attribute.graph) collect(*attribute.graph, copies);
}

ValueType exact_type(const Tensor& tensor) {
  ValueType type{.kind = ValueKind::kTensor, .element = tensor.type()};
  type.shape.emplace();
  for (const int64_t length : tensor.extents()) type.shape->push_back({length});
  return type;
}

}  // namespace

std::vector<Overridable> find_overridable(const SourceGraph& main,
                                          std::span<const std::string> names) {
  Copies copies;
  for (const std::string& name : names) copies[name];
  collect(main, copies);

  std::unordered_map<std::string_view, ValueType> declared;
  for (const Port& input : main.inputs) declared[input.name] = input.type;
  std::unordered_map<std::string_view, const NamedValue*> own;
  for (const NamedValue& initializer : main.initializers) own[initializer.name] = &initializer;

  std::vector<Overridable> weights;
  for (const std::string& name : names) {
    std::vector<const NamedValue*> found = std::exchange(copies[name], {});
    // A body may hide a name of the main graph with a tensor of its own.
    if (found.empty() || (declared.contains(name) && !own.contains(name))) continue;
    if (own.contains(name)) found = {own[name]};
    const Tensor& tensor = found[0]->value.tensor();
    for (const NamedValue* other : std::span(found).subspan(1))
      if (!identical(other->value.tensor(), tensor))
        throw invalid("subgraphs have different initializers named '{}'", name);
    const ValueType& type = declared[name];
    weights.push_back({{name, type.kind == ValueKind::kNone ? exact_type(tensor) : type, tensor},
                       std::move(found)});
  }
  return weights;
}

std::vector<Port> inputs_with_initializers(const SourceModel& model,
                                           std::span<const std::string> overridable) {
  if (model.lists_every_initializer) return {};
  std::unordered_set<std::string_view> folded;
  for (const NamedValue& initializer : model.graph.initializers) folded.insert(initializer.name);
  for (const std::string& name : overridable) folded.erase(name);
  std::vector<Port> ports;
  for (const Port& input : model.graph.inputs)
    if (folded.contains(input.name)) ports.push_back(input);
  return ports;
}

}  // namespace winnow
