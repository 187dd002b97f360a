// Exact conversions between double and the two 16-bit floating-point formats.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace gpusim {

template <int kFractionBits>
struct SmallFloat {
  static constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  static constexpr uint16_t kSign = 0x8000;
  static constexpr uint16_t kNan = 0x7fff;
  static constexpr uint16_t kInfinity = kNan >> kFractionBits << kFractionBits;

  static double widen(uint16_t bits) {
    const int magnitude = bits & kNan;
    const int exponent = std::max(magnitude >> kFractionBits, 1);
    const int significand = magnitude - ((exponent - 1) << kFractionBits);
    double value = significand * power_of_two(exponent - kBias - kFractionBits);
    if (magnitude >= kInfinity) value = magnitude == kInfinity ? INFINITY : NAN;
    return bits & kSign ? -value : value;
  }

  // Rounds once, in the current rounding mode.
  static uint16_t narrow(double value) {
    if (std::isnan(value)) return kNan;
    const uint16_t sign = std::signbit(value) ? kSign : 0;
    if (std::isinf(value)) return sign | kInfinity;
    // Anything too large acts like a value just short of the first power of two out of range.
    const double limit = power_of_two(kBias + 1) * (1 - 0x1p-20);
    value = std::clamp(value, -limit, limit);
    const int binade = static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1023;
    const int exponent = std::max(binade, 1 - kBias);
    const double steps = std::fabs(std::rint(value * power_of_two(kFractionBits - exponent)));
    return sign | (((exponent + kBias - 1) << kFractionBits) + static_cast<int>(steps));
  }

 private:
  static double power_of_two(int exponent) {
    return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
  }
};

using Half = SmallFloat<10>;
using Bfloat = SmallFloat<7>;

}  // namespace gpusim
