#pragma once

#include "core/elements.h"
#include "core/shape.h"

namespace winnow {

// Fills `y` in row-major order from `x`, read with the given strides.
inline void read_strided(const Tensor& x, const Extents& strides, Tensor& y) {
  Extents index(y.rank(), 0);
  for (int64_t at = 0; at < y.size(); ++at, advance(index, y.extents())) {
    int64_t from = 0;
    for (int axis = 0; axis < y.rank(); ++axis) from += index[axis] * strides[axis];
    copy_elements(x, from, y, at, 1);
  }
}

// Fills `y` with the slices of `x` at `positions` on the middle axis.
inline void take_slices(const AxisSplit& slices, const Tensor& x,
                        std::span<const int64_t> positions, Tensor& y) {
  const int64_t inner = slices.inner.value();
  for (int64_t to = 0, from = 0; to < y.size(); from += slices.length.value() * inner) {
    for (const int64_t position : positions) {
      copy_elements(x, from + position * inner, y, to, inner);
      to += inner;
    }
  }
}

}  // namespace winnow
