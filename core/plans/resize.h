#pragma once

#include <vector>

#include "core/plans/interpolation.h"

namespace winnow {

struct ResizeAxis {
  int axis;
  int64_t from;  // The length before.
  int64_t to;    // The length after.

  // The scale is their ratio. Kept apart, they map whole positions to whole positions exactly.
  double scale_numerator;
  double scale_denominator;

  double crop_begin = 0;
  double crop_end = 1;
};

struct ResizePlan {
  enum class Mapping : uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kTfHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kCrop,
  };
  enum class Rounding : uint8_t { kHalfDown, kHalfUp, kFloor, kCeil };

  std::vector<ResizeAxis> axes;  // Only those that change, in the order to resize them.
  Interpolation interpolation;
  Mapping mapping;
  Rounding rounding;
  double cubic_coefficient;
  double extrapolation;  // For what a crop takes from outside the input.
  bool antialias;
  bool exclude_outside;
};

// The element that a resized position copies, or -1 where it is extrapolated.
int64_t nearest_source(const ResizePlan& plan, const ResizeAxis& axis, int64_t position);

// The most elements that a resized position mixes.
int64_t filter_width(const ResizePlan& plan, const ResizeAxis& axis);

// Writes those elements, and gives their number: 0 where the position is extrapolated.
int64_t filter_taps(const ResizePlan& plan, const ResizeAxis& axis, int64_t position,
                    WeightedTap<double>* taps);

}  // namespace winnow
