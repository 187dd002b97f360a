#include "tests/gpusim/device/warp.h"

#include <algorithm>

#include "tests/gpusim/checks/unwritten.h"
#include "tests/gpusim/device/block.h"
#include "tests/gpusim/device/module.h"
#include "tests/gpusim/report.h"

namespace gpusim {
namespace {

template <typename Paths>
LaneMask lanes_of(const Paths& paths) {
  LaneMask lanes = 0;
  for (const auto& path : paths) lanes |= path.lanes;
  return lanes;
}

}  // namespace

Warp::Warp(Block& block, unsigned index)
    : block(block),
      index(index),
      local(block.grid.program.local_bytes * kWarpSize, std::byte{kGarbageByte}),
      code_(block.grid.program.code.data()),
      rows_(std::make_unique_for_overwrite<Row[]>(block.grid.program.slot_count)) {
  for (const auto& [slot, value] : block.grid.program.constants) rows_[slot].fill(value);
}

void Warp::start() {
  for (const auto& [slot, value] : block.grid.program.specials) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) rows_[slot].set(lane, value(*this, lane));
  }
  const uint64_t threads = block.grid.launch.block.volume() - thread(0);
  live_ = threads >= kWarpSize ? kAllLanes : (LaneMask{1} << threads) - 1;
  ready_ = {{0, live_}};
  unwritten.clear();
}

void Warp::run() {
  if (ready_.empty()) {
    for (const Path path : std::exchange(spinning_, {})) make_ready(path);
  }
  patience_ = block.grid.turn_length();
  while (!ready_.empty() && patience_ > 0) {
    running_ = ready_.back();
    ready_.pop_back();
    stop_pc_ = ready_.empty() ? UINT32_MAX : ready_.back().pc;
    run_path();
    make_ready(std::exchange(running_, {}));
  }
}

void Warp::run_path() {
  uint64_t executed = 0;
  do {
    const Instruction& instruction = code_[running_.pc++];
    LaneMask lanes = running_.lanes;
    if (instruction.guard != kNoSlot) {
      lanes &= rows_[instruction.guard].true_lanes() ^ instruction.guard_flip;
    }
    if (!unwritten.empty()) follow_unwritten(*this, instruction, running_.lanes, lanes);
    if (lanes != 0) instruction.run(*this, instruction, lanes);
    ++executed;
  } while (running_.pc < stop_pc_);
  block.grid.counters.warp_instructions += executed;
}

void Warp::make_ready(Path path) {
  if (path.lanes == 0) return;
  auto at = ready_.end();
  while (at != ready_.begin() && at[-1].pc < path.pc) --at;
  if (at != ready_.begin() && at[-1].pc == path.pc) {
    at[-1].lanes |= path.lanes;
  } else {
    ready_.insert(at, path);
  }
}

void Warp::leave_path(LaneMask lanes) {
  running_.lanes &= ~lanes;
  stop_pc_ = 0;
}

void Warp::branch(LaneMask lanes, uint32_t target) {
  if (target < running_.pc) {
    spend_patience();
    if (patience_ <= 0 && polled_) {
      leave_path(lanes);
      spinning_.push_back({target, lanes});
      lanes = 0;
    }
    polled_ = false;
  }
  if (lanes == running_.lanes) {
    running_.pc = target;
  } else {
    leave_path(lanes);
    make_ready({target, lanes});
  }
}

void Warp::spend_patience() {
  // Polling again is no use until another warp has run.
  patience_ = polled_ ? 0 : patience_ - 1;
  if (patience_ <= 0) stop_pc_ = 0;
}

void Warp::exit(LaneMask lanes) {
  leave_path(lanes);
  live_ &= ~lanes;
  if (live_ == 0) return block.warp_exited();
  settle_collectives();
  settle_barrier();
}

void Warp::join_collective(const Instruction& instruction, LaneMask lanes) {
  const Row& named = rows_[instruction.sources[0]];
  const Row& value = rows_[instruction.sources[1]];
  const LaneMask suspect = unwritten.empty() ? 0 : unwritten[instruction.sources[1]];
  posted_unwritten = (posted_unwritten & ~lanes) | (suspect & lanes);

  LaneMask common = kAllLanes;
  for (const LaneMask mask : named.low) common &= mask;
  if (lanes == kAllLanes && common == kAllLanes) {
    posted = value;
    std::fill_n(members, kWarpSize, kAllLanes);
    return instruction.complete(*this, instruction, lanes);
  }
  for_lanes(lanes, [&](unsigned lane) {
    if ((named.low[lane] >> lane & 1) == 0) {
      fault(instruction, 1u << lane, format("the mask %#x omits the caller", named.low[lane]));
    }
    members[lane] = named.low[lane];
    posted.set(lane, value.get<uint64_t>(lane));
  });
  leave_path(lanes);
  at_collective_.push_back({running_.pc, lanes});
  settle_collectives();
}

LaneMask Warp::lanes_with_all_members(LaneMask waiting) const {
  LaneMask complete = 0;
  while (waiting != 0) {
    const LaneMask named = members[std::countr_zero(waiting)];
    LaneMask agreeing = 0;
    for_lanes(waiting,
              [&](unsigned lane) { agreeing |= LaneMask{members[lane] == named} << lane; });
    if (agreeing == (named & live_)) complete |= agreeing;
    waiting &= ~agreeing;
  }
  return complete;
}

void Warp::settle_collectives() {
  const LaneMask complete = lanes_with_all_members(lanes_of(at_collective_));
  for (Path& path : at_collective_) {
    const LaneMask lanes = path.lanes & complete;
    if (lanes == 0) continue;
    const Instruction& instruction = code_[path.pc - 1];
    instruction.complete(*this, instruction, lanes);
    make_ready({path.pc, lanes});
    path.lanes &= ~lanes;
  }
  std::erase_if(at_collective_, [](Path path) { return path.lanes == 0; });
}

void Warp::join_barrier(LaneMask lanes) {
  leave_path(lanes);
  at_barrier_.push_back({running_.pc, lanes});
  settle_barrier();
}

void Warp::settle_barrier() {
  if (lanes_of(at_barrier_) == live_) block.warp_arrived(*this);
}

void Warp::leave_barrier() {
  for (const Path path : at_barrier_) {
    const Instruction& instruction = code_[path.pc - 1];
    if (instruction.complete != nullptr) instruction.complete(*this, instruction, path.lanes);
    make_ready(path);
  }
  at_barrier_.clear();
  patience_ = 0;  // The last to arrive must not get ahead of the others for ever.
}

void Warp::fault(const Instruction& instruction, LaneMask lanes, const std::string& cause) const {
  const Extent at = position_in(block.grid.launch.block, thread(std::countr_zero(lanes)));
  gpusim::fault(format("kernel %s: %s\n  block (%u,%u,%u), thread (%u,%u,%u), at `%s`",
                       block.grid.program.name.c_str(), cause.c_str(), block.position.x,
                       block.position.y, block.position.z, at.x, at.y, at.z,
                       quote_statement(instruction.source).c_str()));
}

void Warp::fault_where_stuck(const std::string& cause) const {
  for (const auto* paths : {&spinning_, &ready_}) {
    if (!paths->empty()) fault(code_[paths->back().pc], paths->back().lanes, cause);
  }
  const Path path = at_collective_.empty() ? at_barrier_[0] : at_collective_[0];
  fault(code_[path.pc - 1], path.lanes, cause);
}

}  // namespace gpusim
