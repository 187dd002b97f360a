#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace winnow {

enum class Place : std::uint8_t {
  kCpu,
  kCuda,
  kHost,  // Shape arithmetic and control flow: settled while the run is planned.
};

struct PlannedNode {
  std::string name;
  std::string op;
  Place place = Place::kCpu;
  std::string reason;
  int region = -1;  // Connected GPU nodes share one; -1 for the others.
  int depth = 0;    // How many If, Loop and Scan nodes enclose it.
  std::int64_t executions = 0;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> sources;  // The model's nodes that it stands for.
};

struct PlannedTransfer {
  std::string value;
  std::int64_t bytes = 0;
};

struct PlannedLaunch {
  std::string kernel;
  std::vector<std::string> nodes;  // More than one where they were fused.
};

// GPU work that is enqueued in one go, and then waited for.
struct PlannedSegment {
  std::vector<PlannedTransfer> uploads;
  std::vector<PlannedLaunch> launches;
  std::vector<PlannedTransfer> downloads;
  std::int64_t arena_bytes = 0;
  std::string wait_node;  // The node that forces the wait; empty for the wait at the end.
  std::string wait_reason;
};

// What a run does for given inputs.
struct Plan {
  std::vector<PlannedNode> nodes;
  std::vector<PlannedSegment> segments;  // One for each wait.

  // Whether it is one segment and nothing else, so that the host does no work in a warm run.
  bool replayable = false;

  // Why planning stopped early, as when a needed value cannot be computed from these inputs.
  std::string incomplete;
};

}  // namespace winnow
