#include "tests/gpusim/checks/unwritten.h"

#include "tests/gpusim/device/block.h"

namespace gpusim {
namespace {

LaneMask zero_lanes(const Row& row) {
  LaneMask lanes = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) lanes |= LaneMask{row.low[lane] == 0} << lane;
  return lanes;
}

LaneMask unwritten_results(Warp& warp, const Instruction& instruction) {
  LaneMask any = 0;
  for (const Slot source : instruction.sources) any |= warp.unwritten[source];
  if (any == 0) return 0;
  const auto row = [&](int i) -> const Row& { return warp[instruction.sources[i]]; };
  const auto known = [&](int i) { return ~warp.unwritten[instruction.sources[i]]; };
  switch (instruction.flow) {
    case Flow::kSelect:
      return ~(known(2) & ((row(2).true_lanes() & known(0)) | (~row(2).true_lanes() & known(1))));
    case Flow::kAnd:
      return any & ~(zero_lanes(row(0)) & known(0)) & ~(zero_lanes(row(1)) & known(1));
    case Flow::kOr:
      return any & ~(row(0).true_lanes() & known(0)) & ~(row(1).true_lanes() & known(1));
    default:
      return any;
  }
}

}  // namespace

void follow_unwritten(Warp& warp, const Instruction& instruction, LaneMask path, LaneMask lanes) {
  if (instruction.flow == Flow::kControl || instruction.flow == Flow::kByHandler) {
    require_written(warp, instruction, instruction.guard, path, "decides a branch");
    if (instruction.flow == Flow::kByHandler) return;
    require_written(warp, instruction, instruction.sources[0], lanes, "decides a branch");
  }
  const LaneMask undecided = warp.unwritten[instruction.guard] & path;
  const LaneMask unwritten = unwritten_results(warp, instruction) | undecided;
  for (const Slot result : instruction.results) {
    mark_unwritten(warp, result, lanes | undecided, unwritten);
  }
}

void mark_unwritten(Warp& warp, Slot slot, LaneMask lanes, LaneMask unwritten) {
  if (slot == kNoSlot || (warp.unwritten.empty() && (unwritten & lanes) == 0)) return;
  if (warp.unwritten.empty()) warp.unwritten.resize(warp.block.grid.program.slot_count);
  warp.unwritten[slot] = (warp.unwritten[slot] & ~lanes) | (unwritten & lanes);
}

void require_written(Warp& warp, const Instruction& instruction, Slot slot, LaneMask lanes,
                     const char* use) {
  if (const LaneMask guilty = unwritten_lanes(warp, slot) & lanes) {
    warp.block.look_for_late_writer(warp);
    warp.fault(instruction, guilty,
               std::string("a value read from uninitialised (never written) memory ") + use);
  }
}

}  // namespace gpusim
