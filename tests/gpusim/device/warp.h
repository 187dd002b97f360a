// A warp: 32 lanes, each with its own program counter. Lanes at the same instruction form a path.
// The path with the lowest counter runs first, which makes divergent lanes meet again.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tests/gpusim/device/program.h"

namespace gpusim {

class Block;

class Warp {
 public:
  Warp(Block& block, unsigned index);

  void start();
  // Runs until every lane waits or has exited, or the warp's turn is over.
  void run();
  bool can_run() const { return !ready_.empty() || !spinning_.empty(); }
  LaneMask live() const { return live_; }
  unsigned thread(unsigned lane) const { return index * kWarpSize + lane; }

  Row& operator[](Slot slot) { return rows_[slot]; }

  // For handlers. `lanes` is a subset of the running path.
  void branch(LaneMask lanes, uint32_t target);
  void exit(LaneMask lanes);
  // Waits for the lanes in sources[0], posts sources[1] and then runs `complete`.
  void join_collective(const Instruction& instruction, LaneMask lanes);
  void join_barrier(LaneMask lanes);
  // Says that the running path looked at memory that another thread may be about to change.
  void note_poll() { polled_ = true; }

  // Lets the lanes at the block's barrier go on, each after running its `complete`.
  void leave_barrier();
  const Instruction& barrier_instruction() const { return code_[at_barrier_[0].pc - 1]; }
  LaneMask barrier_lanes() const { return at_barrier_[0].lanes; }

  [[noreturn]] void fault(const Instruction& instruction, LaneMask lanes,
                          const std::string& cause) const;
  [[noreturn]] void fault_where_stuck(const std::string& cause) const;

  Block& block;
  const unsigned index;
  std::vector<std::byte> local;  // Each lane's frame in turn.

  // What each lane brought to the collective that it is in.
  Row posted;
  LaneMask members[kWarpSize];
  LaneMask posted_unwritten = 0;

  // Per slot, the lanes whose value came from unwritten memory. Kept only once there is one.
  std::vector<LaneMask> unwritten;

 private:
  struct Path {
    uint32_t pc;
    LaneMask lanes;
  };

  void run_path();
  void make_ready(Path path);
  void leave_path(LaneMask lanes);
  void spend_patience();
  LaneMask lanes_with_all_members(LaneMask waiting) const;
  void settle_collectives();
  void settle_barrier();

  const Instruction* code_;
  std::unique_ptr<Row[]> rows_;
  LaneMask live_ = 0;
  Path running_{};
  uint32_t stop_pc_ = 0;        // The running path is set aside once its counter gets this far.
  std::vector<Path> ready_;     // By falling counter.
  std::vector<Path> spinning_;  // Held back, so that the lanes they wait for can run.
  std::vector<Path> at_collective_;
  std::vector<Path> at_barrier_;
  int patience_ = 0;  // What is left of this turn.
  bool polled_ = false;
};

}  // namespace gpusim
