// A test-and-set lock between threads of any blocks, for rare paths. NVRTC compiles this too, and
// the host may hold one in a structure.
#pragma once

#include "core/portable.h"

#ifdef __CUDACC__
#include "cuda_kernels/primitives/atomic.cuh"
#endif

namespace winnow {

// It starts as zero, which is unlocked.
class TryLock {
 public:
#ifdef __CUDACC__
  // Calls `section` under the lock, unless another thread holds it, and says whether it did. The
  // caller retries, and so can give up once its turn no longer matters.
  template <typename Section>
  __device__ bool try_run(const Section& section) {
    if (exchange_acquire(&is_held_, 1) != 0) return false;
    section();
    store_release(&is_held_, 0);
    return true;
  }
#endif

 private:
  [[maybe_unused]] uint64_t is_held_;
};

}  // namespace winnow
