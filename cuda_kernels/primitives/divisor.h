#pragma once

#include "core/portable.h"

namespace winnow {

// Division by a fixed positive number, for offsets of type `Index`. The 32-bit form multiplies
// and shifts, and needs both numbers below 2^31.
template <typename Index>
struct Divisor {
  Index divisor = 1;

  Divisor() = default;
  WINNOW_HOST_DEVICE explicit Divisor(int64_t by) : divisor(by > 0 ? by : 1) {}
  WINNOW_HOST_DEVICE Index quotient(Index n) const { return n / divisor; }
  WINNOW_HOST_DEVICE Index remainder(Index n) const { return n % divisor; }
};

template <>
struct Divisor<uint32_t> {
  uint32_t divisor = 1;
  uint32_t multiplier = 1;
  uint32_t shift = 0;

  Divisor() = default;
  WINNOW_HOST_DEVICE explicit Divisor(int64_t by) : divisor(by > 0 ? by : 1) {
    while ((uint64_t(1) << shift) < divisor) ++shift;
    multiplier = (((uint64_t(1) << shift) - divisor) << 32) / divisor + 1;
  }
  WINNOW_HOST_DEVICE uint32_t quotient(uint32_t n) const {
    return (uint32_t(uint64_t(n) * multiplier >> 32) + n) >> shift;
  }
  WINNOW_HOST_DEVICE uint32_t remainder(uint32_t n) const { return n - quotient(n) * divisor; }
};

}  // namespace winnow
