// Numbers blocks in the order that they start. CUDA may start them in any order, so a block may
// wait only for those with lower tickets, which are sure to be running. NVRTC compiles this too.
#pragma once

#include "cuda_kernels/primitives/atomic.cuh"

namespace winnow {

// It lives in zeroed scratch, and the last ticket takes it back to zero.
class TicketCounter {
 public:
  // The grid must take exactly `total` tickets, so a block takes its own before it can exit. The
  // whole block calls it, with a barrier between two calls.
  __device__ uint32_t take(uint32_t total) {
    if (total == 1) return 0;
    __shared__ uint32_t ticket;
    if (threadIdx.x == 0) ticket = count_up_to(total, &next_, cuda::memory_order_relaxed);
    __syncthreads();
    return ticket;
  }

 private:
  uint32_t next_;
};

}  // namespace winnow
