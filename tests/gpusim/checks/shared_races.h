// Finds two threads of a block that access the same shared bytes, at least one of them writing,
// with no barrier between. It compares times, so it does not depend on the schedule's luck.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/device/program.h"

namespace gpusim {

class SharedRaces {
 public:
  SharedRaces(uint64_t bytes, unsigned warps) : words_(bytes / kWordBytes + 1), warps_(warps) {}

  // Checks and records each lane's access. A write that `changes` nothing races with no other
  // write: many threads may raise one flag.
  void access(const Warp& warp, const Instruction& instruction, LaneMask lanes,
              const uint64_t* offsets, Access access, LaneMask changes);

  void order_block();                                    // __syncthreads
  void order_lanes(unsigned warp, LaneMask lanes);       // __syncwarp
  void arrive(unsigned warp);                            // At any barrier.
  void order_warps(uint32_t arrived, uint32_t waiting);  // A barrier for some of the warps.

  // A fence, and later another thread's atomic or volatile read, order the two as a lock does.
  void release(unsigned warp) { warps_[warp].released = ++now_; }
  void acquire(unsigned warp) { warps_[warp].acquired = now_; }

 private:
  static constexpr unsigned kWordBytes = 4;
  using Time = uint32_t;
  using Times = std::array<Time, kWarpSize>;

  struct Visit {
    Time time = 0;
    uint16_t thread = 0;
    uint8_t bytes = 0;  // A bit for each byte of the word.
    bool strong = false;
  };
  // Two readers are enough: a writer can be only one of them.
  struct Word {
    Visit write;
    Visit reads[2];
  };
  // An access is ordered before this warp's next if its time is below the matching entry.
  struct WarpOrder {
    Time own_lanes = 0;
    std::array<Times, kWarpSize> lane_pairs{};
    Times other_warps{};
    Time arrived = 0;
    Time released = 0;
    Time acquired = 0;
  };

  bool conflict(Visit earlier, Visit later) const {
    return earlier.time >= block_ordered_ && earlier.thread != later.thread &&
           (earlier.bytes & later.bytes) != 0 && !(earlier.strong && later.strong) &&
           !ordered(earlier, later);
  }
  bool ordered(Visit earlier, Visit later) const;
  const Visit* read(Word& word, Visit visit) const;
  const Visit* write(Word& word, Visit visit, bool changes) const;

  std::vector<Word> words_;
  std::vector<WarpOrder> warps_;
  Time now_ = 0;
  Time block_ordered_ = 0;
};

}  // namespace gpusim
