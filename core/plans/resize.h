#pragma once

#include <vector>

#include "core/portable.h"

namespace winnow {

enum class Interpolation : uint8_t { kNearest, kLinear, kCubic };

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

struct GridSamplePlan {
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  Interpolation interpolation = Interpolation::kLinear;
  Padding padding = Padding::kZeros;
  bool align_corners = false;
};

}  // namespace winnow
