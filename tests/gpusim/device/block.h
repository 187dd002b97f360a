#pragma once

#include <array>
#include <optional>
#include <vector>

#include "tests/gpusim/checks/shared_races.h"
#include "tests/gpusim/device/byte_set.h"
#include "tests/gpusim/device/grid.h"
#include "tests/gpusim/device/warp.h"

namespace gpusim {

// A resident thread block. It is reused for one block of the grid after another.
class Block {
 public:
  static constexpr unsigned kBarriers = 16;
  static constexpr uint32_t kArriveOnly = 1;  // The mode of a barrier that does not wait.

  struct Barrier {
    uint32_t arrived = 0;   // A bit per warp.
    uint32_t waiting = 0;   // Those that are not just passing through.
    uint32_t expected = 0;  // Warps; 0 for all that have not exited.
    uint32_t votes = 0;     // For bar.red.
    uint32_t yes_votes = 0;
  };

  explicit Block(Grid& grid);

  void start(uint64_t index);
  // Gives each warp a turn.
  void run_round();
  bool finished() const { return live_warps_ == 0; }

  // Barrier instructions have their number in sources[0] and their thread count in sources[1].
  Barrier& barrier(Warp& warp, const Instruction& instruction, LaneMask lanes);
  void warp_arrived(Warp& warp);
  void warp_exited();

  // Shared memory may seem unwritten only because its writer has yet to run. This lets the other
  // warps go on, so that such a fault is reported as the race that it is.
  void look_for_late_writer(const Warp& reader);

  [[noreturn]] void fault_where_stuck(const std::string& cause) const;

  Grid& grid;
  Extent position;
  std::vector<std::byte> shared;
  ByteSet shared_written;
  std::optional<SharedRaces> races;  // Absent where there is nothing to check.
  BlockOrder order;                  // For the grid's check of global memory.

 private:
  void release_if_complete(Barrier& barrier);

  std::vector<Warp> warps_;
  unsigned live_warps_ = 0;
  uint32_t stopped_warps_ = 0;  // A bit for each that is about to fault.
  std::array<Barrier, kBarriers> barriers_;
};

}  // namespace gpusim
