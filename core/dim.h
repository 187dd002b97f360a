// A size that the host may not know. Shared with kernels; core/shape.h has the arithmetic.
#pragma once

#include "core/portable.h"

namespace winnow {

// A 64-bit integer, or clamp(scale * count + offset, low, high) of one count that a kernel writes.
struct Dim {
  static constexpr int32_t kNoCount = -1;

  int64_t scale = 0;
  int64_t offset = 0;
  int64_t low = 0;
  int64_t high = 0;
  int64_t count_capacity = 0;  // The count lies in [0, count_capacity].
  int32_t count = kNoCount;    // Its slot in the run's table.
  int32_t padding = 0;         // Zeroed, so that equal arguments have equal bytes.

  Dim() = default;
  WINNOW_HOST_DEVICE constexpr Dim(int64_t value) : offset(value), low(value), high(value) {}

  WINNOW_HOST_DEVICE constexpr bool is_known() const { return count == kNoCount; }

  // The most that it can be: what sizes buffers and grids.
  WINNOW_HOST_DEVICE constexpr int64_t capacity() const { return high; }

  WINNOW_HOST_DEVICE constexpr int64_t at(int64_t count_value) const {
    const int64_t line = scale * count_value + offset;
    return line < low ? low : line > high ? high : line;
  }

  WINNOW_HOST_DEVICE int64_t evaluate(const int64_t* counts) const {
    return is_known() ? offset : at(counts[count]);
  }

  // For the host. Throws SizeOnDevice unless it is known.
  int64_t value() const;
};

}  // namespace winnow
