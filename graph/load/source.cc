#include "graph/load/source.h"

#include <unordered_map>
#include <unordered_set>

#include "core/errors.h"

namespace winnow {
namespace {

// The position of the node that defines each name.
using Definers = std::unordered_map<std::string_view, int>;
constexpr int kGiven = -1;  // An input or an initializer.

Definers find_definers(const SourceGraph& graph) {
  Definers definers;
  for (const Port& input : graph.inputs)
    if (!definers.emplace(input.name, kGiven).second && !input.name.empty())
      throw error<InvalidModel>("input '{}' is declared twice", input.name);
  for (const NamedValue& initializer : graph.initializers)
    definers.emplace(initializer.name, kGiven);
  for (int at = 0; at < std::ssize(graph.nodes); ++at)
    for (const std::string& name : graph.nodes[at].outputs)
      if (!name.empty() && !definers.emplace(name, at).second)
        throw error<InvalidModel>("node '{}' defines value '{}' a second time",
                                  display_name(graph.nodes[at]), name);
  return definers;
}

std::vector<std::string_view> names_read(const SourceNode& node) {
  std::vector<std::string_view> names;
  for (const std::string& name : node.inputs)
    if (!name.empty()) names.push_back(name);
  for (const SourceAttribute& attribute : node.attributes)
    if (attribute.graph)
      names.insert(names.end(), attribute.graph->outer_names.begin(),
                   attribute.graph->outer_names.end());
  return names;
}

// Depth first, with a stack of its own, since a chain may be as long as the graph.
std::vector<int> running_order(const SourceGraph& graph, std::vector<std::vector<int>> waits_for) {
  enum class State : uint8_t { kNew, kOpen, kPlaced };
  std::vector<State> states(graph.nodes.size(), State::kNew);
  std::vector<int> order;
  std::vector<int> stack;
  const auto open = [&](int at) {
    if (states[at] == State::kOpen)
      throw error<InvalidModel>("the graph has a cycle through node '{}' ({})",
                                display_name(graph.nodes[at]), graph.nodes[at].op);
    if (states[at] == State::kPlaced) return;
    states[at] = State::kOpen;
    stack.push_back(at);
  };
  for (int root = 0; root < std::ssize(graph.nodes); ++root) {
    for (open(root); !stack.empty();) {
      std::vector<int>& waits = waits_for[stack.back()];
      if (waits.empty()) {
        states[stack.back()] = State::kPlaced;
        order.push_back(stack.back());
        stack.pop_back();
      } else {
        open(waits.back());
        waits.pop_back();
      }
    }
  }
  return order;
}

}  // namespace

void put_in_order(SourceGraph& graph) {
  const Definers definers = find_definers(graph);
  std::unordered_set<std::string_view> outer;
  std::vector<std::vector<int>> waits_for(graph.nodes.size());
  const auto definer_of = [&](std::string_view name) {
    if (const auto found = definers.find(name); found != definers.end()) return found->second;
    if (outer.insert(name).second) graph.outer_names.emplace_back(name);
    return kGiven;
  };
  for (std::size_t at = 0; at < graph.nodes.size(); ++at)
    for (const std::string_view name : names_read(graph.nodes[at]))
      if (const int definer = definer_of(name); definer != kGiven) waits_for[at].push_back(definer);
  for (const Port& output : graph.outputs) definer_of(output.name);

  std::vector<SourceNode> ordered;
  ordered.reserve(graph.nodes.size());
  for (const int at : running_order(graph, std::move(waits_for)))
    ordered.push_back(std::move(graph.nodes[at]));
  graph.nodes = std::move(ordered);
}

std::string display_name(const SourceNode& node) {
  if (!node.name.empty()) return node.name;
  for (const std::string& output : node.outputs)
    if (!output.empty()) return fmt::format("{}_{}", node.op, output);
  return node.op.empty() ? "unnamed" : node.op;
}

}  // namespace winnow
