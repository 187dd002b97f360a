// Moving rows that lie at unpredictable places.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "cpu_kernels/tuned/prefetch.h"

namespace winnow {

// Rows of data smaller than this are found in the cache without help.
inline constexpr int64_t kMinPrefetchedBytes = 256 << 10;

// Rows of `kBytes`, which a few instructions copy; or with 0, of any size.
template <int64_t kBytes>
struct RowSize {
  int64_t any_bytes;

  int64_t bytes() const { return kBytes > 0 ? kBytes : any_bytes; }
  void copy(std::byte* to, const std::byte* from) const { std::memcpy(to, from, bytes()); }

  // How many rows ahead to prefetch: about as many lines as a core can have in flight.
  int64_t lookahead() const { return std::clamp<int64_t>(kPrefetchDistance / bytes(), 2, 32); }

  // The hardware follows a long row by itself, once it has seen the start.
  void prefetch(const std::byte* row) const {
    constexpr int64_t kMostBytes = 1024;
    for (int64_t at = 0; at < std::min(bytes(), kMostBytes); at += kCacheLineBytes)
      __builtin_prefetch(row + at);
  }
};

template <int64_t kBytes = 1, typename Visitor>
void with_row_size(int64_t bytes, const Visitor& visit) {
  if constexpr (kBytes > kCacheLineBytes) {
    visit(RowSize<0>{bytes});
  } else if (bytes == kBytes) {
    visit(RowSize<kBytes>{bytes});
  } else {
    with_row_size<2 * kBytes>(bytes, visit);
  }
}

}  // namespace winnow
