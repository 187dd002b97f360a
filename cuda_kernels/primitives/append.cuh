// Appending to a list in global memory, with one atomic operation for a warp.
#pragma once

#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow {

// The places that a warp has reserved.
struct Places {
  uint32_t first;
  uint32_t count;
  uint32_t before;  // How many of them are for lower lanes.
};

// Raises `length` by the places that the lanes want. The whole warp calls it.
inline __device__ Places reserve_places(uint32_t* length, uint32_t wanted) {
  const auto [before, count] = LineGroup{kLanes}.scan_lanes(wanted);
  if (count == 0) return {};
  const uint32_t first = lane_id() == 0 ? atomicAdd(length, count) : 0;
  return {__shfl_sync(kAllLanes, first, 0), count, before};
}

}  // namespace winnow
