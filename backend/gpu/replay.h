// What a finished trace leaves behind, so that later runs need not visit a node.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "allocator/host_pool.h"
#include "backend/gpu/schedule.h"
#include "winnow/session.h"

namespace winnow {

// How one value reaches the host once a schedule has run.
struct Result {
  std::optional<Value> known;  // It never was on the device.

  DType type = DType::kUndefined;
  Shape shape;
  std::optional<Shape> sizes;  // Its elements follow from the counts.
  int download = -1;           // Otherwise, which of the segment's downloads holds them.

  Value collect(const Schedule& schedule, const std::byte* staging, const RunState& state,
                HostPool& memory) const;
};

struct Replay {
  std::shared_ptr<const Schedule> schedule;
  std::vector<Result> outputs;
  RunStats stats;
};

Extents evaluate(const Shape& shape, const RunState& state);

}  // namespace winnow
