// A test-and-set lock between threads of any blocks, for rare paths. NVRTC compiles this too, and
// the host may hold one in a structure.
#pragma once

#include "core/portable.h"

#ifdef __CUDACC__
#include "cuda_kernels/primitives/atomic.cuh"
#endif

namespace winnow {

// It starts as zero, which is unlocked.
class SpinLock {
 public:
#ifdef __CUDACC__
  // A caller that retries by itself can give up once its turn no longer matters.
  __device__ bool try_lock() {
    return atomic_word(&is_held_).exchange(1, cuda::memory_order_acquire) == 0;
  }

  // The holder must be running, and must not wait for the caller.
  __device__ void lock() {
    constexpr unsigned kPauseNanoseconds = 256;
    while (!try_lock()) __nanosleep(kPauseNanoseconds);
  }

  __device__ void unlock() { atomic_word(&is_held_).store(0, cuda::memory_order_release); }
#endif

 private:
  [[maybe_unused]] uint64_t is_held_;
};

}  // namespace winnow
