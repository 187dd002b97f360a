#pragma once

#include "core/shape.h"

namespace winnow {

// Finds the distinct slices along the middle axis of `slices`. Zeros of either sign are equal, and
// so are all NaNs, which sort last; the first occurrence stands for the rest.
struct UniquePlan {
  DType type;
  AxisSplit slices;
  bool sorted;  // Otherwise in order of first occurrence.
};

}  // namespace winnow
