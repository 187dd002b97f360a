// The part of core/order_key.h that kernels run. NVRTC compiles this too.
#pragma once

#include "core/portable.h"

namespace winnow {

WINNOW_HOST_DEVICE int8_t as_signed(uint8_t bits) { return int8_t(bits); }
WINNOW_HOST_DEVICE int16_t as_signed(uint16_t bits) { return int16_t(bits); }
WINNOW_HOST_DEVICE int32_t as_signed(uint32_t bits) { return int32_t(bits); }
WINNOW_HOST_DEVICE int64_t as_signed(uint64_t bits) { return int64_t(bits); }

// The type is held as masks, so that one kernel serves every type of a size. An element that is
// narrower than `Key` goes in its top bits, and the key's top bits then tell it from any other.
template <typename Key>
struct OrderKey {
  static constexpr int kBits = 8 * sizeof(Key);
  static constexpr Key kOnes = Key(~Key(0));

  Key is_float = 0;  // All ones where elements are a sign and a magnitude.
  Key offset = 0;    // Takes the least number to zero.
  Key ceiling = kOnes;
  Key flip = 0;  // All ones where greater numbers get lesser keys.

  WINNOW_HOST_DEVICE Key operator()(Key bits) const {
    const Key negative = Key(as_signed(bits) >> (kBits - 1)) & is_float;
    const Key twos_complement = Key((bits ^ Key(negative >> 1)) - negative);
    // Negative NaNs wrap around, to join the positive ones above the ceiling.
    const Key key = Key(twos_complement + offset);
    return Key((key < ceiling ? key : ceiling) ^ flip);
  }
};

}  // namespace winnow
