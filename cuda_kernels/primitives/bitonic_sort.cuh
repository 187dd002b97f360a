// Batcher's bitonic sort of unsigned integers, in a warp or a block. NVRTC compiles this too.
//
// The network is in the form whose comparators all point one way: a merge begins by pairing mirror
// images. Padding then never moves, so it needs no storage and no work.
#pragma once

#include "cuda_kernels/primitives/warp.cuh"

namespace winnow {

// Padding, which sorts last.
template <typename Entry>
inline constexpr Entry kNoEntry = ~Entry{0};

template <typename Entry>
__device__ Entry lesser(Entry a, Entry b) {
  return b < a ? b : a;
}

template <typename Entry>
__device__ Entry greater(Entry a, Entry b) {
  return b < a ? a : b;
}

inline __device__ uint32_t from_lane_xor(uint32_t entry, int lanes) {
  return __shfl_xor_sync(kAllLanes, entry, lanes);
}

inline __device__ uint64_t from_lane_xor(uint64_t entry, int lanes) {
  return __shfl_xor_sync(kAllLanes, entry, lanes);
}

inline __device__ __uint128_t from_lane_xor(__uint128_t entry, int lanes) {
  return __uint128_t{from_lane_xor(uint64_t(entry >> 64), lanes)} << 64 |
         from_lane_xor(uint64_t(entry), lanes);
}

// One step between the lanes that differ in `lanes`, whose highest bit is `top`.
template <typename Entry>
__device__ Entry exchange(Entry own, int lanes, int top) {
  const Entry other = from_lane_xor(own, lanes);
  return (other < own) == ((lane_id() & top) == 0) ? other : own;
}

// Each of the lane's entries is sorted among the warp's, by itself.
template <typename Entry, int kCount>
__device__ void sort_lanes(Entry (&entries)[kCount]) {
#pragma unroll 1
  for (int size = 2; size <= kLanes; size *= 2) {
#pragma unroll 1
    for (int top = size / 2, lanes = size - 1; top > 0; lanes = top /= 2) {
#pragma unroll
      for (Entry& entry : entries) entry = exchange(entry, lanes, top);
    }
  }
}

// The steps that stay within 64 neighbours, which a warp holds in registers.
template <typename Entry>
__device__ void sort_within_warps(Entry* entries, int count, bool unsorted) {
  for (int low = 2 * threadIdx.x - lane_id(); low - lane_id() < count; low += 2 * blockDim.x) {
    const int high = low + kLanes;
    Entry pair[] = {low < count ? entries[low] : kNoEntry<Entry>,
                    high < count ? entries[high] : kNoEntry<Entry>};
    if (unsorted) {
      sort_lanes(pair);
      pair[1] = from_lane_xor(pair[1], kLanes - 1);
    }
    Entry least = lesser(pair[0], pair[1]), most = greater(pair[0], pair[1]);
#pragma unroll
    for (int top = kLanes / 2; top > 0; top /= 2) {
      least = exchange(least, top, top);
      most = exchange(most, top, top);
    }
    if (low < count) entries[low] = least;
    if (high < count) entries[high] = most;
  }
}

// Sorts any `count` of entries in shared memory. The whole block calls it. It begins and ends with
// a barrier.
template <typename Entry>
__device__ void sort_in_block(Entry* entries, int count) {
  constexpr int kWarpShare = 2 * kLanes;
  __syncthreads();
  for (int size = kWarpShare; size == kWarpShare || size < 2 * count; size *= 2) {
    for (int top = size / 2, bits = size - 1; top >= kWarpShare; bits = top /= 2) {
      for (int pair = threadIdx.x;; pair += blockDim.x) {
        const int low = 2 * pair - (pair & (top - 1)), high = low ^ bits;
        if (low >= count) break;
        if (high >= count) continue;
        const Entry a = entries[low], b = entries[high];
        if (b < a) entries[low] = b, entries[high] = a;
      }
      __syncthreads();
    }
    sort_within_warps(entries, count, size == kWarpShare);
    __syncthreads();
  }
}

}  // namespace winnow
