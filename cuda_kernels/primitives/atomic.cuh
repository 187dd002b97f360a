// Atomic accesses to global memory, at device scope, with the orders of the C++ memory model.
// cuda::atomic_ref gives the same instructions, but NVRTC compiles this where there is no libcu++.
#pragma once

#include "core/portable.h"

namespace winnow {

inline __device__ uint64_t load_relaxed(const uint64_t* word) {
  uint64_t value = 0;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

inline __device__ uint64_t load_acquire(const uint64_t* word) {
  uint64_t value = 0;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

inline __device__ void store_relaxed(uint64_t* word, uint64_t value) {
  asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

inline __device__ void store_release(uint64_t* word, uint64_t value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

// These two add 1 to a counter, or take it from `last` back to 0, and return what it held.

inline __device__ uint32_t increment_relaxed(uint32_t* counter, uint32_t last) {
  uint32_t before = 0;
  asm volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(last)
               : "memory");
  return before;
}

inline __device__ uint32_t increment_acquire_release(uint32_t* counter, uint32_t last) {
  uint32_t before = 0;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(last)
               : "memory");
  return before;
}

}  // namespace winnow
