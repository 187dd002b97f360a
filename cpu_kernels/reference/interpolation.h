#pragma once

#include <cmath>

#include "core/plans/resize.h"

namespace winnow {

// An element and its share in an interpolated value.
struct WeightedTap {
  int64_t position;
  double weight;
};

// Elements this far from a point, or further, have no weight in it.
inline int filter_radius(Interpolation interpolation) {
  return interpolation == Interpolation::kCubic ? 2 : 1;
}

// The triangle filter, or Keys's cubic one with coefficient `a`.
inline double filter_weight(Interpolation interpolation, double offset, double a) {
  const double x = std::abs(offset);
  if (x >= filter_radius(interpolation)) return 0;
  if (interpolation != Interpolation::kCubic) return 1 - x;
  return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

}  // namespace winnow
