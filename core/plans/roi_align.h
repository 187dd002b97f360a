// RoiAlign's plan, and the arithmetic for one output element, which both devices share.
#pragma once

#include <cmath>

#include "core/dim.h"
#include "core/half.h"

namespace winnow {

struct RoiAlignPlan {
  Dim rois;
  int64_t images;
  int64_t channels;
  int64_t height;
  int64_t width;
  int64_t bins_down;
  int64_t bins_across;
  int64_t sampling_ratio;  // Samples along each side of a bin. 0: about one for each pixel.
  float spatial_scale;
  int16_t
      half_pixel;  // These two are flags, wide enough to leave no padding in a kernel's argument.
  int16_t takes_max;
};

inline constexpr int kRoiCoordinates = 4;  // Left, top, right, bottom.

// The samples of one bin along one axis.
template <typename Real>
struct BinSamples {
  Real begin;
  Real size;
  Real count;

  // Those that may fall on the image. However large the region, there are few of them.
  Real first;
  int64_t taken;

  WINNOW_HOST_DEVICE BinSamples(const RoiAlignPlan& plan, Real low, Real high, int64_t bin,
                                int64_t bins, int64_t pixels) {
    const Real shift = plan.half_pixel ? Real(0.5) : Real(0);
    const Real start = low * plan.spatial_scale - shift;
    const Real extent = high * plan.spatial_scale - shift - start;
    size = (!plan.half_pixel && extent < 1 ? Real(1) : extent) / Real(bins);
    begin = start + Real(bin) * size;
    if (plan.sampling_ratio > 0) {
      count = Real(plan.sampling_ratio);
      first = 0;
      taken = plan.sampling_ratio;
      return;
    }
    // Where there are several, they lie over half a pixel apart and at most one.
    constexpr int kMargin = 4;
    const int64_t most = 2 * (pixels + kMargin);
    count = size > 0 ? std::ceil(size) : Real(0);
    first = begin < -kMargin && count > 1 ? std::floor((-2 - begin) / (size / count)) : Real(0);
    const Real rest = count - first;
    taken = rest >= Real(most) ? most : rest > 0 ? int64_t(rest) : 0;
  }

  WINNOW_HOST_DEVICE Real position(int64_t sample) const {
    return begin + (first + Real(sample) + Real(0.5)) * size / count;
  }
};

// The two pixels around a position along one axis.
template <typename Real>
struct Neighbours {
  bool inside;
  int64_t low = 0;
  int64_t high = 0;
  Real high_weight = 0;

  WINNOW_HOST_DEVICE Neighbours(Real position, int64_t pixels)
      : inside(position >= -1 && position <= Real(pixels)) {
    if (!inside || position <= 0) return;
    low = int64_t(position);
    if (low >= pixels - 1) {
      low = high = pixels - 1;
    } else {
      high = low + 1;
      high_weight = position - Real(low);
    }
  }
};

// One bin of one region, in one channel's `plane`. As in ONNX's own tests, the maximum is over the
// weighted corners of the samples.
template <typename T>
WINNOW_HOST_DEVICE Wide<T> pool_roi_bin(const RoiAlignPlan& plan, const T* plane, const T* roi,
                                        int64_t bin_down, int64_t bin_across) {
  using Real = Wide<T>;
  const BinSamples<Real> down(plan, roi[1], roi[3], bin_down, plan.bins_down, plan.height);
  const BinSamples<Real> across(plan, roi[0], roi[2], bin_across, plan.bins_across, plan.width);
  if (down.taken == 0 || across.taken == 0) return 0;

  const bool takes_all = Real(down.taken) == down.count && Real(across.taken) == across.count;
  Real result = plan.takes_max && takes_all ? Real(-INFINITY) : Real(0);
  for (int64_t i = 0; i < down.taken; ++i) {
    const Neighbours<Real> y(down.position(i), plan.height);
    const T* top = plane + y.low * plan.width;
    const T* bottom = plane + y.high * plan.width;
    for (int64_t j = 0; j < across.taken; ++j) {
      const Neighbours<Real> x(across.position(j), plan.width);
      if (!y.inside || !x.inside) {
        if (plan.takes_max) result = std::fmax(result, Real(0));
        continue;
      }
      const Real a = (1 - y.high_weight) * (1 - x.high_weight) * Real(top[x.low]);
      const Real b = (1 - y.high_weight) * x.high_weight * Real(top[x.high]);
      const Real c = y.high_weight * (1 - x.high_weight) * Real(bottom[x.low]);
      const Real d = y.high_weight * x.high_weight * Real(bottom[x.high]);
      result = plan.takes_max ? std::fmax(result, std::fmax(std::fmax(a, b), std::fmax(c, d)))
                              : result + (a + b + c + d);
    }
  }
  // fmax may give either of two zeros. Adding 0 makes it the positive one on every device.
  return plan.takes_max ? result + Real(0) : result / (down.count * across.count);
}

}  // namespace winnow
