#pragma once

#include <bit>

#include "core/portable.h"

namespace winnow {

// Rounds a size up by at most an eighth, so that near sizes share blocks.
inline int64_t size_class(int64_t bytes) {
  constexpr int64_t kSmallestStep = 256;
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(bytes > 0 ? bytes : 1, step > kSmallestStep ? step : kSmallestStep);
}

}  // namespace winnow
