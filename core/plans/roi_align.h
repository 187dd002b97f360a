// RoiAlign's plan, and the arithmetic for one output element, which both devices share.
#pragma once

#include <cmath>

#include "core/dim.h"
#include "core/half.h"

namespace winnow {

struct RoiAlignPlan {
  Dim rois;
  Dim images;
  int64_t channels;
  int64_t height;
  int64_t width;
  int64_t bins_down;
  int64_t bins_across;
  int64_t sampling_ratio;  // Samples along each side of a bin. 0: about one for each pixel.
  float spatial_scale;

  // Flags, wide enough to leave no padding in a kernel's argument.
  int32_t half_pixel;
  int32_t takes_max;
  int32_t channels_last;  // In the input and the output.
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

// The four pixels that one sample mixes, as positions in a plane.
template <typename Real>
struct Corners {
  int64_t positions[4];
  Real weights[4];
};

// One bin of one region. Its samples are found once, and serve every channel: a channel's result
// goes from `start`, through `add` for each sample, to `finish`.
template <typename Real>
class RoiBin {
 public:
  template <typename T>
  WINNOW_HOST_DEVICE RoiBin(const RoiAlignPlan& plan, const T* roi, int64_t down, int64_t across)
      : down_(plan, roi[1], roi[3], down, plan.bins_down, plan.height),
        across_(plan, roi[0], roi[2], across, plan.bins_across, plan.width),
        takes_max_(plan.takes_max != 0),
        has_zeros_(is_empty() || Real(down_.taken) != down_.count ||
                   Real(across_.taken) != across_.count) {}

  // Calls `visit(corners)` for the samples that fall on the image. It must precede `finish`.
  template <typename Visit>
  WINNOW_HOST_DEVICE void find_samples(const RoiAlignPlan& plan, const Visit& visit) {
    for (int64_t i = 0; i < down_.taken; ++i) {
      const Neighbours<Real> y(down_.position(i), plan.height);
      const int64_t top = y.low * plan.width, bottom = y.high * plan.width;
      for (int64_t j = 0; j < across_.taken; ++j) {
        const Neighbours<Real> x(across_.position(j), plan.width);
        if (!y.inside || !x.inside) {
          has_zeros_ = true;
          continue;
        }
        const Real low = y.high_weight, right = x.high_weight;
        visit(Corners<Real>{
            {top + x.low, top + x.high, bottom + x.low, bottom + x.high},
            {(1 - low) * (1 - right), (1 - low) * right, low * (1 - right), low * right}});
      }
    }
  }

  WINNOW_HOST_DEVICE Real start() const { return takes_max_ ? Real(-INFINITY) : Real(0); }

  // Takes a sample's weighted corners. As in ONNX's own tests, the maximum is over those.
  WINNOW_HOST_DEVICE Real add(Real result, Real a, Real b, Real c, Real d) const {
    return takes_max_ ? std::fmax(result, std::fmax(std::fmax(a, b), std::fmax(c, d)))
                      : result + (a + b + c + d);
  }

  // What an average divides its sum by.
  WINNOW_HOST_DEVICE Real divisor() const {
    return is_empty() ? Real(1) : down_.count * across_.count;
  }

  WINNOW_HOST_DEVICE Real finish(Real result) const {
    if (!takes_max_) return result / divisor();
    // fmax may give either of two zeros. Adding 0 makes it the positive one on every device.
    return (has_zeros_ ? std::fmax(result, Real(0)) : result) + Real(0);
  }

 private:
  WINNOW_HOST_DEVICE bool is_empty() const { return down_.taken == 0 || across_.taken == 0; }

  BinSamples<Real> down_;
  BinSamples<Real> across_;
  bool takes_max_;
  bool has_zeros_;  // Whether any sample falls outside the image.
};

}  // namespace winnow
