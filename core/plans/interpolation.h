// How a value between pixels is mixed from those around it, on both devices.
#pragma once

#include <cmath>

#include "core/fault.h"

namespace winnow {

enum class Interpolation : uint8_t { kNearest, kLinear, kCubic };

// An element and its share in an interpolated value.
template <typename Real, typename Position = int64_t>
struct WeightedTap {
  Position position;
  Real weight;
};

// Elements this far from a point, or further, have no weight in it.
WINNOW_HOST_DEVICE constexpr int filter_radius(Interpolation interpolation) {
  return interpolation == Interpolation::kCubic ? 2 : 1;
}

// The triangle filter, or Keys's cubic one with coefficient `a`.
template <typename Real>
WINNOW_HOST_DEVICE Real filter_weight(Interpolation interpolation, Real offset, Real a) {
  const Real x = std::fabs(offset);
  if (x >= Real(filter_radius(interpolation))) return 0;
  if (interpolation != Interpolation::kCubic) return 1 - x;
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

// The defaults are those of a deformable convolution.
struct SamplingRule {
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  Interpolation interpolation = Interpolation::kLinear;
  Padding padding = Padding::kZeros;
  bool align_corners = false;

  // From GridSample's [-1, 1].
  template <typename Real>
  WINNOW_HOST_DEVICE Real to_pixels(Real coordinate, int64_t length) const {
    const Real scaled = coordinate + 1;
    return align_corners ? scaled / 2 * (Real(length) - 1) : (scaled * Real(length) - 1) / 2;
  }

  // The pixel that stands for a position, or -1 for a zero.
  WINNOW_HOST_DEVICE int64_t padded(int64_t position, int64_t length) const {
    if (in_range(position, length)) return position;
    if (padding == Padding::kZeros || length == 0) return -1;
    if (padding == Padding::kBorder || length == 1) return position < 0 ? 0 : length - 1;
    // The mirror stands on the last pixel's centre with aligned corners, and else on its edge.
    const int64_t period = 2 * (align_corners ? length - 1 : length);
    const int64_t rest = position % period;
    const int64_t phase = rest < 0 ? rest + period : rest;
    return phase < length ? phase : period - phase - (align_corners ? 0 : 1);
  }
};

// A point's place along one axis: `offset` pixels past the pixel `origin`.
template <typename Real>
class AxisPoint {
 public:
  AxisPoint() = default;
  WINNOW_HOST_DEVICE AxisPoint(const SamplingRule& rule, Real offset, int64_t origin = 0) {
    constexpr Real kFar = 0x1p52;
    if (std::isnan(offset)) return;
    offset = std::fmin(std::fmax(offset, -kFar), kFar);
    if (rule.interpolation == Interpolation::kNearest) offset = std::nearbyint(offset);
    const Real whole = std::floor(offset);
    left_ = origin + int64_t(whole);
    fraction_ = offset - whole;
    is_number_ = true;
  }

  // Tap `k` of twice the filter's radius. One that adds nothing has position -1.
  WINNOW_HOST_DEVICE WeightedTap<Real> tap(const SamplingRule& rule, int k, int64_t length) const {
    constexpr Real kCubicCoefficient = -0.75;
    const int step = k + 1 - filter_radius(rule.interpolation);
    const Real weight =
        filter_weight(rule.interpolation, Real(step) - fraction_, kCubicCoefficient);
    return {is_number_ && weight != 0 ? rule.padded(left_ + step, length) : -1, weight};
  }

 private:
  int64_t left_ = 0;
  Real fraction_ = 0;
  bool is_number_ = false;
};

}  // namespace winnow
