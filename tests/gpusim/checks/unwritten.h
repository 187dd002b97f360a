// Follows values loaded from unwritten memory through a warp's registers. Loading one is often
// harmless, as when CUB reads past the end of a partial tile. Branching on one, using it as an
// address or storing it to global memory is a fault.
#pragma once

#include "tests/gpusim/device/warp.h"

namespace gpusim {

// Call before the instruction runs. `path` reached it, and `lanes` of those passed its guard.
void follow_unwritten(Warp& warp, const Instruction& instruction, LaneMask path, LaneMask lanes);

// Records that `lanes` of the slot were assigned, and which of them with an unwritten value.
void mark_unwritten(Warp& warp, Slot slot, LaneMask lanes, LaneMask unwritten);

inline LaneMask unwritten_lanes(const Warp& warp, Slot slot) {
  return warp.unwritten.empty() ? 0 : warp.unwritten[slot];
}

// Faults if any of the lanes has an unwritten value in the slot.
void require_written(Warp& warp, const Instruction& instruction, Slot slot, LaneMask lanes,
                     const char* use);

}  // namespace gpusim
