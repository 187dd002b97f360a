#include <nlohmann/json.hpp>

#include "cli/plan.h"

namespace winnow {

void to_json(nlohmann::json& json, Place place) { json = cli::place_name(place); }

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(PlannedNode, name, op, place, reason, region,
                                                  depth, executions, inputs, outputs, sources)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(PlannedTransfer, value, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(PlannedLaunch, kernel, nodes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(PlannedSegment, uploads, launches, downloads,
                                                  arena_bytes, wait_node, wait_reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Plan, nodes, segments, replayable, incomplete)

std::string cli::plan_as_json(const Plan& plan) {
  nlohmann::json json = plan;
  json["waits"] = plan.segments.size();
  // A model's names need not be valid UTF-8.
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace winnow
