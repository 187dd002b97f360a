// Finds two blocks of a launch that access the same global bytes, at least one of them writing and
// one not atomically, with no release and acquire between them. It follows happens-before with
// vector clocks, so it does not depend on the schedule's luck.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/device/program.h"

namespace gpusim {

// For each agent that has released: its accesses before this time are known to have happened. An
// agent is a warp, or a whole block up to its last barrier.
using VectorClock = std::vector<uint32_t>;

// Where a resident block stands in the order of the launch.
struct BlockOrder {
  struct OfWarp {
    VectorClock acquired;  // Since the last barrier, which hands it to the block.
    VectorClock observed;  // By relaxed reads. A fence acquires it.
    VectorClock fenced;    // What the last fence released. Relaxed writes carry it.
    uint32_t moment = 0;   // Its latest, or 0.
  };

  void start(uint32_t index, unsigned warp_count);
  void pass_barrier();

  uint32_t block = 0;
  uint32_t time = 0;
  uint32_t barrier_time = 0;
  VectorClock acquired;
  std::vector<OfWarp> warps;
};

class GlobalRaces {
 public:
  // Checks and records each lane's access, at `base + offsets[lane]`. A write that `changes`
  // nothing races with no other write.
  void access(Warp& warp, const Instruction& instruction, LaneMask lanes, uint64_t base,
              const uint64_t* offsets, Access access, LaneMask changes);

  void fence(Warp& warp, MemoryOrder order);

 private:
  static constexpr unsigned kWordBytes = 4;
  static constexpr uint64_t kPageWords = 1024;
  static constexpr uint32_t kWholeBlock = kWarpSize;

  // A stretch of one warp's accesses, between two of its block's barriers or releases.
  struct Moment {
    uint32_t block;
    uint32_t warp;
    uint32_t time;
  };
  struct Visit {
    uint32_t bytes : kWordBytes;
    uint32_t atomic : 1;
    uint32_t moment : 27;  // An index into moments_.
  };
  struct Word {
    Visit write;
    Visit read;
    Visit other_read;  // The last by another block, since a writer can be only one of the two.
  };
  using Page = std::array<Word, kPageWords>;

  Word* find_word(uint64_t address, bool creates);
  uint32_t current_moment(BlockOrder& order, unsigned warp);
  bool happened_before(const Moment& earlier, const BlockOrder& order, unsigned warp) const;
  VectorClock release(BlockOrder& order, unsigned warp);
  void synchronize(BlockOrder& order, unsigned warp, uint64_t address, Access access,
                   MemoryOrder memory_order);

  std::unordered_map<uint64_t, std::unique_ptr<Page>> pages_;
  uint64_t last_page_number_ = 0;
  Page* last_page_ = nullptr;
  std::vector<Moment> moments_{1};
  std::unordered_map<uint64_t, uint32_t> agents_;       // Their places in a clock.
  std::unordered_map<uint64_t, VectorClock> released_;  // By the address that carries it.
};

}  // namespace gpusim
