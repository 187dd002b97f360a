// A float's place in the order of TopK, and the way back. Shared with kernels.
#pragma once

#include "core/order_key.h"

namespace winnow {

// The key of -infinity, which no other exceeds.
inline constexpr uint32_t kLastKey = ~uint32_t{0};

// Greater numbers get lesser keys, and NaN the least.
WINNOW_HOST_DEVICE uint32_t descending_key(float value) {
  constexpr OrderKey<uint32_t> kOrder = order_key<uint32_t>(DType::kFloat32, true);
  return kOrder(bits_as<uint32_t>(value));
}

// Any zero comes back positive.
WINNOW_HOST_DEVICE float value_of_key(uint32_t key) {
  constexpr uint32_t kInfinityBits = 0x7f800000, kSignBit = 0x80000000;
  const uint32_t twos_complement = ~key - kInfinityBits;
  return bits_as<float>(twos_complement >= kSignBit ? -twos_complement | kSignBit
                                                    : twos_complement);
}

}  // namespace winnow
