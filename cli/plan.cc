#include "cli/plan.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "cli/inputs.h"

namespace winnow::cli {
namespace {

// A loop can wait thousands of times.
constexpr std::size_t kMaxListedSegments = 20;

std::string node_table(const Plan& plan) {
  constexpr std::size_t kMaxNameWidth = 48;
  const auto label = [](const PlannedNode& node) {
    return std::string(2 * static_cast<std::size_t>(node.depth), ' ') + node.name;
  };
  std::size_t name_width = 4, op_width = 2;
  for (const PlannedNode& node : plan.nodes) {
    name_width = std::min(kMaxNameWidth, std::max(name_width, label(node).size()));
    op_width = std::max(op_width, node.op.size());
  }
  const auto row = [&](const std::string& name, const std::string& op, const char* place,
                       const std::string& region, const std::string& reason) {
    return fmt::format("{:{}}  {:{}}  {:5}  {:6}  {}\n", name, name_width, op, op_width, place,
                       region, reason);
  };
  std::string text = row("node", "op", "place", "region", "reason");
  for (const PlannedNode& node : plan.nodes)
    text += row(label(node), node.op, place_name(node.place),
                node.region >= 0 ? std::to_string(node.region) : "", node.reason);
  return text;
}

std::string segment_listing(const PlannedSegment& segment, std::size_t number) {
  std::string text =
      fmt::format("\nSegment {}, in an arena of {} bytes\n", number, segment.arena_bytes);
  for (const auto& [value, bytes] : segment.uploads)
    text += fmt::format("  upload    {} ({} bytes)\n", value, bytes);
  for (const auto& [kernel, nodes] : segment.launches)
    text += fmt::format("  launch    {}: {}\n", kernel, fmt::join(nodes, ", "));
  for (const auto& [value, bytes] : segment.downloads)
    text += fmt::format("  download  {} ({} bytes)\n", value, bytes);
  if (segment.wait_node.empty()) return text + fmt::format("  wait      {}\n", segment.wait_reason);
  return text +
         fmt::format("  wait      for node '{}': {}\n", segment.wait_node, segment.wait_reason);
}

std::string listing(const Plan& plan) {
  std::string text = node_table(plan);
  for (std::size_t i = 0; i < std::min(plan.segments.size(), kMaxListedSegments); ++i)
    text += segment_listing(plan.segments[i], i + 1);
  if (plan.segments.size() > kMaxListedSegments)
    text += fmt::format("\n{} more segments; --json lists them\n",
                        plan.segments.size() - kMaxListedSegments);
  return text;
}

}  // namespace

const char* place_name(Place place) {
  constexpr const char* kNames[] = {"cpu", "cuda", "host"};
  return kNames[static_cast<int>(place)];
}

ExitCode PlanCommand::execute() const {
  CommonOptions on_cpu = common;
  on_cpu.session.device = "cpu";
  const auto [session, inputs] = load_model(model, on_cpu);
  const Plan plan = session.plan(inputs, common.session.device);
  if (json || dot) {
    fmt::print("{}", json ? plan_as_json(plan) : plan_as_dot(plan));
  } else {
    fmt::print("{}\n{}", plan_summary(plan),
               nodes ? listing(plan) : "--nodes lists each node, launch and transfer.\n");
  }
  return kDone;
}

}  // namespace winnow::cli
