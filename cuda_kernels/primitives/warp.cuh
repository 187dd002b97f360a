// A thread's place in its warp. NVRTC compiles this too.
#pragma once

#include "core/portable.h"

namespace winnow {

inline constexpr int kLanes = 32;

// The mask for a collective in which the whole warp takes part.
inline constexpr uint32_t kAllLanes = 0xffffffff;

inline __device__ int lane_id() { return threadIdx.x % kLanes; }

// A bit for each lane below this one.
inline __device__ uint32_t lower_lanes() { return (1u << lane_id()) - 1; }

}  // namespace winnow
