// Which elements of a sliding window fall on an image, on both devices.
#pragma once

#include "core/portable.h"

namespace winnow {

// How many kernel elements, the first at `start`, lie before `limit`. `axis` is a WindowAxis, or
// has its fields in a narrower type.
template <typename Axis, typename Int>
WINNOW_HOST_DEVICE Int elements_before(const Axis& axis, Int start, Int limit) {
  if (start >= limit) return 0;
  const Int room = axis.dilation == 1 ? limit - start : (limit - start - 1) / axis.dilation + 1;
  return room < axis.kernel ? room : axis.kernel;
}

// Whether `value` takes the place of the greatest so far. The first of equals wins, and the first
// NaN beats all.
template <typename Real>
WINNOW_HOST_DEVICE bool is_new_maximum(Real value, Real best) {
  return !(value <= best) && best <= best;  // NOLINT(misc-redundant-expression)
}

}  // namespace winnow
