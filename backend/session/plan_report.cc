#include "backend/session/plan_report.h"

namespace winnow {
namespace {

// A loop may never end, and by then shows nothing new.
constexpr int64_t kMaxPlannedVisits = 20'000;

}  // namespace

PlanReport::PlanReport(const Program& program, bool on_gpu, Plan& plan) : plan_(plan) {
  list(program, program.main(), on_gpu, 0);
}

void PlanReport::list(const Program& program, const Block& block, bool on_gpu, int depth) {
  const auto names = [&](std::vector<ValueId> ids, const std::vector<ValueId>& more) {
    ids.insert(ids.end(), more.begin(), more.end());
    std::vector<std::string> result;
    for (const ValueId id : ids)
      if (id != kNoValue) result.push_back(program.name(id));
    return result;
  };
  for (const Step& step : block.steps) {
    const Node& node = *step.node;
    const Placement placement =
        on_gpu ? step.placement : Placement{Place::kCpu, std::string(kCpuDeviceReason)};
    rows_[&step] = plan_.nodes.size();
    plan_.nodes.push_back({.name = node.name,
                           .op = node.op,
                           .place = placement.place,
                           .reason = placement.reason,
                           .region = placement.region,
                           .depth = depth,
                           .inputs = names(node.inputs, node.captures),
                           .outputs = names(node.outputs, {}),
                           .sources = node.sources});
    for (const auto& body : step.bodies) list(program, *body, on_gpu, depth + 1);
  }
}

void PlanReport::ran(const Step& step, Place place, std::string_view reason) {
  PlannedNode& node = plan_.nodes[rows_.at(&step)];
  if (node.executions == kMaxPlannedVisits)
    throw invalid("a plan follows a loop for no more than {} trips", kMaxPlannedVisits);
  // A node in a loop often starts on known values; where it ends up matters more.
  if (node.executions++ > 0 && place == Place::kHost) return;
  node.place = place;
  node.reason = reason;
  node.region = place == Place::kCuda ? step.placement.region : -1;
}

}  // namespace winnow
