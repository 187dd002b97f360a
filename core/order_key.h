// Maps numbers of any type to unsigned keys that compare as the numbers do. Zeros of both signs
// share a key, and so do all NaNs, which rank above infinity.
#pragma once

#include "core/order_masks.h"
#include "winnow/dtype.h"

namespace winnow {

// For bool, the integers, and the floats of 16, 32 and 64 bits, none wider than `Key`.
template <typename Key>
constexpr OrderKey<Key> order_key(DType type, bool descending = false) {
  OrderKey<Key> order;
  const auto top_bits = [](uint64_t bits, int width) {
    return Key(bits << (64 - width) >> (64 - OrderKey<Key>::kBits));
  };
  const auto floating = [&](uint64_t infinity, int width) {
    order.is_float = order.kOnes;
    order.offset = top_bits(infinity, width);
    order.ceiling = top_bits(2 * infinity + 1, width);
  };
  if (type == DType::kFloat16) floating(0x7c00, 16);
  if (type == DType::kBFloat16) floating(0x7f80, 16);
  if (type == DType::kFloat32) floating(0x7f800000, 32);
  if (type == DType::kFloat64) floating(0x7ff0000000000000, 64);
  if (type == DType::kInt8 || type == DType::kInt16 || type == DType::kInt32 ||
      type == DType::kInt64)
    order.offset = top_bits(1, 1);
  if (descending) order.flip = order.kOnes;
  return order;
}

}  // namespace winnow
