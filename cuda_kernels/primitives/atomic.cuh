// Atomic accesses to global memory, with the orders of the C++ memory model. Their scope is the
// device, unless the name says the system, which takes in the host.
//
// These are cuda::atomic_ref's instructions. It cannot serve itself, since NVRTC compiles this
// where libcu++ is not installed, and since it lacks the increment that wraps.
#pragma once

#include "core/portable.h"

namespace winnow {

// These two take any type of 4 or 8 bytes.

template <typename T>
__device__ T load_relaxed(const T* word) {
  if constexpr (sizeof(T) == sizeof(uint32_t)) {
    uint32_t bits = 0;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(bits) : "l"(word) : "memory");
    return bits_as<T>(bits);
  } else {
    uint64_t bits = 0;
    asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(bits) : "l"(word) : "memory");
    return bits_as<T>(bits);
  }
}

template <typename T>
__device__ void store_relaxed(T* word, T value) {
  if constexpr (sizeof(T) == sizeof(uint32_t)) {
    const auto bits = bits_as<uint32_t>(value);
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" : : "l"(word), "r"(bits) : "memory");
  } else {
    const auto bits = bits_as<uint64_t>(value);
    asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" : : "l"(word), "l"(bits) : "memory");
  }
}

inline __device__ uint64_t load_acquire(const uint64_t* word) {
  uint64_t value = 0;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

inline __device__ void store_release(uint64_t* word, uint64_t value) {
  asm volatile("st.release.gpu.global.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

// These two take any type of 8 bytes.

template <typename T>
__device__ void store_relaxed_system(T* word, T value) {
  const auto bits = bits_as<uint64_t>(value);
  asm volatile("st.relaxed.sys.global.u64 [%0], %1;" : : "l"(word), "l"(bits) : "memory");
}

template <typename T>
__device__ void store_release_system(T* word, T value) {
  const auto bits = bits_as<uint64_t>(value);
  asm volatile("st.release.sys.global.u64 [%0], %1;" : : "l"(word), "l"(bits) : "memory");
}

// The rest return what the word held.

inline __device__ uint64_t exchange_acquire(uint64_t* word, uint64_t value) {
  uint64_t before = 0;
  asm volatile("atom.acquire.gpu.global.exch.b64 %0, [%1], %2;"
               : "=l"(before)
               : "l"(word), "l"(value)
               : "memory");
  return before;
}

// These two add 1 to a counter, or take it from `last` back to 0.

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
