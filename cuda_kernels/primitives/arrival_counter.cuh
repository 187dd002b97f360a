// Finds the last of several blocks to get somewhere, with no waiting. That block sees all that the
// others did before they arrived, so it can merge their results or clear what they shared. NVRTC
// compiles this too.
#pragma once

#include "cuda_kernels/primitives/atomic.cuh"
#include "cuda_kernels/primitives/warp.cuh"

namespace winnow {

// It lives in zeroed scratch, and the last arrival takes it back to zero. Exactly `blocks` blocks
// must arrive, each with all its threads.
class ArrivalCounter {
 public:
  __device__ bool block_is_last(uint32_t blocks) {
    __syncthreads();
    return __syncthreads_or(threadIdx.x == 0 && arrive(blocks)) != 0;
  }

  // True in one warp of the last block. The other warps go on without waiting for the counter,
  // which suits a little cleaning up.
  __device__ bool warp_is_last(uint32_t blocks) {
    __syncthreads();
    return threadIdx.x >= blockDim.x - kLanes && warp_arrives(blocks);
  }

  // The same for one warp, which arrives for its block: after a barrier, or as the last arrival at
  // another counter.
  __device__ bool warp_arrives(uint32_t blocks) {
    __syncwarp();
    const bool is_last = __any_sync(kAllLanes, lane_id() == 0 && arrive(blocks)) != 0;
    __syncwarp();
    return is_last;
  }

 private:
  __device__ bool arrive(uint32_t blocks) {
    return blocks == 1 || count_up_to(blocks, &arrived_, cuda::memory_order_acq_rel) == blocks - 1;
  }

  uint32_t arrived_;
};

// Returns zeroed scratch to zero. One warp calls it.
template <typename T>
__device__ void clear_by_warp(T* objects, int64_t count) {
#pragma unroll 1
  for (int64_t at = lane_id(); at < count; at += kLanes) objects[at] = T{};
}

}  // namespace winnow
