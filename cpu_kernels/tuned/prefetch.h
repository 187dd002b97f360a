// One core cannot keep memory busy by itself: the hardware's prefetching stops at each page, and is
// late for stores. So loops over large tensors ask for what they will read and write next.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/portable.h"

namespace winnow {

inline constexpr int64_t kCacheLineBytes = 64;
inline constexpr int64_t kPrefetchDistance = 2048;

// The address may lie outside the tensor.
[[gnu::always_inline]] inline void prefetch(const void* base, int64_t bytes = kPrefetchDistance) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes));
}

// For runs of `bytes` that start `stride` apart: the way to the place that is read that much later.
inline int64_t prefetch_lead(int64_t bytes, int64_t stride) {
  return bytes > 4 * kPrefetchDistance ? kPrefetchDistance
                                       : ceil_div(kPrefetchDistance, bytes) * stride;
}

// Copies a cache line or more, and prefetches as much from `lead` bytes further on.
[[gnu::always_inline]] inline void copy_prefetching(std::byte* to, const std::byte* from,
                                                    int64_t bytes, int64_t lead) {
  const int64_t last = bytes - kCacheLineBytes;
  for (int64_t at = 0; at < last; at += kCacheLineBytes) {
    prefetch(from + at, lead);
    prefetch(to + at);
    std::memcpy(to + at, from + at, kCacheLineBytes);
  }
  prefetch(from + bytes - 1, lead);
  prefetch(to + last);
  std::memcpy(to + last, from + last, kCacheLineBytes);
}

}  // namespace winnow
