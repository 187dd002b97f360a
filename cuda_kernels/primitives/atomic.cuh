// Atomic accesses to global memory, with the orders of the C++ memory model. Their scope is the
// device, unless the name says the system, which takes in the host. NVRTC compiles this too.
#pragma once

#ifdef __CUDACC_RTC__
#include "cuda_kernels/primitives/atomic_ref_for_nvrtc.cuh"
#else
#include <cuda/atomic>
#endif

#include "core/portable.h"

namespace winnow {

// A value of 4 or 8 bytes is accessed as its bits.
template <typename T>
__device__ auto word_of(T value) {
  if constexpr (sizeof(T) == sizeof(uint32_t)) {
    return bits_as<uint32_t>(value);
  } else {
    return bits_as<uint64_t>(value);
  }
}

template <cuda::thread_scope kScope = cuda::thread_scope_device, typename T>
__device__ auto atomic_word(const T* value) {
  using Word = decltype(word_of(*value));
  return cuda::atomic_ref<Word, kScope>(*reinterpret_cast<Word*>(const_cast<T*>(value)));
}

template <typename T>
__device__ T load_relaxed(const T* word) {
  return bits_as<T>(atomic_word(word).load(cuda::memory_order_relaxed));
}

template <typename T>
__device__ void store_relaxed(T* word, T value) {
  atomic_word(word).store(word_of(value), cuda::memory_order_relaxed);
}

template <typename T>
__device__ void store_relaxed_system(T* word, T value) {
  atomic_word<cuda::thread_scope_system>(word).store(word_of(value), cuda::memory_order_relaxed);
}

template <typename T>
__device__ void store_release_system(T* word, T value) {
  atomic_word<cuda::thread_scope_system>(word).store(word_of(value), cuda::memory_order_release);
}

// Adds 1 to a counter, and returns what it held. Exactly `total` threads must do so, and the last
// of them takes it back to zero.
template <typename Order>
__device__ uint32_t count_up_to(uint32_t total, uint32_t* counter, Order order) {
  const uint32_t before = atomic_word(counter).fetch_add(1, order);
  if (before == total - 1) store_relaxed(counter, 0u);
  return before;
}

}  // namespace winnow
