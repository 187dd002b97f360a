#include "tests/gpusim/device/block.h"

#include <algorithm>
#include <functional>

#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/report.h"

namespace gpusim {

Block::Block(Grid& grid) : grid(grid), shared(grid.shared_bytes()), shared_written(shared.size()) {
  const unsigned warps = (grid.launch.block.volume() + kWarpSize - 1) / kWarpSize;
  warps_.reserve(warps);
  for (unsigned index = 0; index < warps; ++index) warps_.emplace_back(*this, index);
  if (grid.checks && !shared.empty()) races.emplace(shared.size(), warps);
}

void Block::start(uint64_t index) {
  position = position_in(grid.launch.grid, index);
  std::fill(shared.begin(), shared.end(), std::byte{kGarbageByte});
  shared_written.assign({0, shared.size()}, false);
  if (races) races->order_block();
  if (grid.races) order.start(index, warps_.size());
  barriers_ = {};
  live_warps_ = warps_.size();
  for (Warp& warp : warps_) warp.start();
}

void Block::run_round() {
  const size_t count = warps_.size();
  const size_t first = grid.pick(count);
  const size_t step = grid.pick(2) == 0 ? 1 : count - 1;
  bool any_ran = false;
  for (size_t turn = 0; turn < count; ++turn) {
    Warp& warp = warps_[(first + turn * step) % count];
    if (!warp.can_run()) continue;
    warp.run();
    any_ran = true;
  }
  if (!any_ran) fault_where_stuck("deadlock: threads wait for others that never arrive");
}

Block::Barrier& Block::barrier(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const uint32_t number = warp[instruction.sources[0]].low[std::countr_zero(lanes)];
  if (number >= kBarriers) warp.fault(instruction, lanes, format("no barrier %u", number));
  return barriers_[number];
}

void Block::warp_arrived(Warp& warp) {
  const Instruction& instruction = warp.barrier_instruction();
  const LaneMask lanes = warp.barrier_lanes();
  Barrier& met = barrier(warp, instruction, lanes);
  const uint32_t threads = warp[instruction.sources[1]].low[std::countr_zero(lanes)];
  if (threads % kWarpSize != 0) {
    warp.fault(instruction, lanes, format("a barrier for %u threads, not whole warps", threads));
  }
  met.expected = threads / kWarpSize;
  met.arrived |= 1u << warp.index;
  if (races) races->arrive(warp.index);
  if (instruction.mode == kArriveOnly) {
    warp.leave_barrier();
  } else {
    met.waiting |= 1u << warp.index;
  }
  release_if_complete(met);
}

void Block::warp_exited() {
  --live_warps_;
  grid.progressed = true;
  for (Barrier& barrier : barriers_) {
    if (barrier.arrived != 0) release_if_complete(barrier);
  }
}

void Block::release_if_complete(Barrier& barrier) {
  const unsigned needed = barrier.expected != 0 ? barrier.expected : live_warps_;
  if (std::popcount(barrier.arrived) < needed) return;
  if (races && std::popcount(barrier.waiting) == live_warps_) {
    races->order_block();
  } else if (races) {
    races->order_warps(barrier.arrived, barrier.waiting);
  }
  if (grid.races) order.pass_barrier();
  for_lanes(barrier.waiting, [&](unsigned index) { warps_[index].leave_barrier(); });
  barrier = {};
}

void Block::look_for_late_writer(const Warp& reader) {
  stopped_warps_ |= 1u << reader.index;
  for (Warp& warp : warps_) {
    if (races && (stopped_warps_ >> warp.index & 1) == 0) warp.run();
  }
}

void Block::fault_where_stuck(const std::string& cause) const {
  auto stuck = std::find_if(warps_.begin(), warps_.end(), std::mem_fn(&Warp::can_run));
  if (stuck == warps_.end()) {
    stuck = std::find_if(warps_.begin(), warps_.end(), std::mem_fn(&Warp::live));
  }
  stuck->fault_where_stuck(cause);
}

}  // namespace gpusim
