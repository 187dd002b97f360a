#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "tests/gpusim/checks/global_races.h"
#include "tests/gpusim/counters.h"
#include "tests/gpusim/device/program.h"

namespace gpusim {

struct Launch {
  Extent grid;
  Extent block;
  uint64_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
};

inline Extent position_in(Extent extent, uint64_t index) {
  if (index < extent.x) return {static_cast<uint32_t>(index), 0, 0};
  const uint64_t row = index / extent.x;
  return {static_cast<uint32_t>(index % extent.x), static_cast<uint32_t>(row % extent.y),
          static_cast<uint32_t>(row / extent.y)};
}

struct Allocation;

// One kernel launch as it runs.
class Grid {
 public:
  Grid(const Program& program, const Launch& launch);

  // Runs every block to its end, and counts the launch.
  void run();

  // The schedule's choices, which are fixed unless there is a seed.
  int turn_length();
  uint64_t pick(uint64_t choices);
  uint64_t shared_bytes() const {
    return program.dynamic_shared_offset + launch.dynamic_shared_bytes;
  }

  const Program& program;
  const Launch& launch;
  const bool checks;
  std::optional<GlobalRaces> races;  // Absent where there is nothing to check.
  Counters counters{.launches = 1};
  std::vector<Allocation*> last_allocation;  // Per instruction: it mostly hits the same again.

  // What happened in this round of turns. Polling without progress means waiting for someone.
  bool polled_global = false;
  bool polled_shared = false;
  bool progressed = false;

 private:
  uint64_t random_state_;
};

}  // namespace gpusim
