// The two 16-bit float types, on host and device alike. They only convert: compute in float.
// Rounding is to nearest even, and every NaN becomes 0x7fff, as a GPU makes it.
#pragma once

#include "core/portable.h"

namespace winnow {

struct Half {
  uint16_t bits;

  Half() = default;
  WINNOW_HOST_DEVICE explicit Half(float value) : bits(narrow(value)) {}

  WINNOW_HOST_DEVICE operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t magnitude = uint32_t(bits & 0x7fff) << 13;
    // The product moves the exponent to float's bias, and normalises a subnormal.
    const uint32_t widened = magnitude >= (0x7c00u << 13)
                                 ? magnitude | 0x7f800000u
                                 : bits_as<uint32_t>(bits_as<float>(magnitude) * 0x1p112f);
    return bits_as<float>(widened | uint32_t(bits & 0x8000) << 16);
#endif
  }

 private:
  WINNOW_HOST_DEVICE static uint16_t narrow(float value) {
#ifdef __CUDA_ARCH__
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    const uint32_t sign = bits_as<uint32_t>(value) >> 16 & 0x8000;
    const uint32_t magnitude = bits_as<uint32_t>(value) & 0x7fffffff;
    if (magnitude > 0x7f800000) return 0x7fff;
    if (magnitude >= 0x47800000) return sign | 0x7c00;
    // Adding 0.5 rounds a subnormal half to its last place, which is 2^-24 there too.
    if (magnitude < 0x38800000)
      return sign | (bits_as<uint32_t>(bits_as<float>(magnitude) + 0.5f) - 0x3f000000);
    return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
#endif
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;
  WINNOW_HOST_DEVICE explicit BFloat16(float value) {
    const uint32_t wide = bits_as<uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffff) > 0x7f800000;
    bits = is_nan ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }

  WINNOW_HOST_DEVICE operator float() const { return bits_as<float>(uint32_t(bits) << 16); }
};

template <typename T>
struct Widen {
  using Type = T;
};
template <>
struct Widen<Half> {
  using Type = float;
};
template <>
struct Widen<BFloat16> {
  using Type = float;
};

// The type in which to compute on a `T`.
template <typename T>
using Wide = typename Widen<T>::Type;

}  // namespace winnow
