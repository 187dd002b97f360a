// Draws a plan for Graphviz: nodes coloured by place, fused groups boxed, and waits outlined.
#include <fmt/format.h>

#include <map>
#include <set>

#include "cli/counts.h"
#include "cli/plan.h"

namespace winnow::cli {
namespace {

std::string node_statement(const PlannedNode& node, std::size_t id, bool waits) {
  constexpr const char* kColours[] = {"lightblue", "palegreen", "gray92"};
  std::string label = node.op + "\n" + node.name;
  if (node.region >= 0) label += fmt::format("\nregion {}", node.region);
  if (waits) label += "\nwaits for the GPU";
  return fmt::format("  n{} [label={:?}, tooltip={:?}, fillcolor={}{}];\n", id, label, node.reason,
                     kColours[static_cast<int>(node.place)],
                     waits ? ", color=red, penwidth=3" : "");
}

std::string fused_groups(const Plan& plan, std::map<std::string, std::size_t> undrawn) {
  std::string text;
  int clusters = 0;
  for (const PlannedSegment& segment : plan.segments) {
    for (const auto& [kernel, nodes] : segment.launches) {
      if (nodes.size() < 2) continue;
      // A node that two kernels both compute can be drawn in only one.
      std::string members;
      for (const std::string& name : nodes)
        if (const auto node = undrawn.extract(name)) members += fmt::format(" n{};", node.mapped());
      if (!members.empty())
        text +=
            fmt::format("  subgraph cluster_{} {{ label={:?};{} }}\n", clusters++, kernel, members);
    }
  }
  return text;
}

}  // namespace

std::string plan_as_dot(const Plan& plan) {
  std::set<std::string> waiting;
  std::int64_t arena_bytes = 0;
  for (const PlannedSegment& segment : plan.segments) {
    waiting.insert(segment.wait_node);
    arena_bytes = std::max(arena_bytes, segment.arena_bytes);
  }
  std::string text = fmt::format(
      "digraph plan {{\n  label=\"green: GPU, blue: CPU, grey: host; {}; arena of {} "
      "bytes\";\n"
      "  node [shape=box, style=filled];\n",
      counted(plan.segments.size(), "wait"), arena_bytes);

  std::map<std::string, std::size_t> ids, producers;
  for (std::size_t id = 0; id < plan.nodes.size(); ++id) {
    const PlannedNode& node = plan.nodes[id];
    ids[node.name] = id;
    text += node_statement(node, id, waiting.contains(node.name));
    for (const std::string& input : node.inputs) {
      const auto from = producers.find(input);
      if (from == producers.end()) continue;
      const bool crosses =
          (plan.nodes[from->second].place == Place::kCuda) != (node.place == Place::kCuda);
      text += fmt::format("  n{} -> n{}{};\n", from->second, id, crosses ? " [style=dashed]" : "");
    }
    for (const std::string& output : node.outputs) producers[output] = id;
  }
  return text + fused_groups(plan, ids) + "}\n";
}

}  // namespace winnow::cli
