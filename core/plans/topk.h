#pragma once

#include "core/dim.h"
#include "winnow/dtype.h"

namespace winnow {

// The longest row that the fast TopK and NMS kernels index. The reference kernels take any.
inline constexpr int64_t kMaxSelectLength = (int64_t{1} << 31) - (1 << 16);

// Takes [outer, length, inner] to [outer, k, inner]. Each of the outer x inner lines along the
// middle axis is called a row.
struct TopKPlan {
  Dim outer;
  Dim length;
  Dim inner;
  Dim k;  // In [0, length.capacity()].

  // K as the model gave it. Where it or `length` is on the device, the kernels check it.
  Dim requested;

  DType type;
  bool largest;
};

}  // namespace winnow
