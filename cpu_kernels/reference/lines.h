#pragma once

#include "core/function_ref.h"
#include "core/shape.h"

namespace winnow {

// The elements of a tensor whose indices differ on one axis only.
struct Line {
  int64_t index;  // Row-major in [outer, inner].
  int64_t first;
  int64_t stride;
  int64_t length;

  int64_t offset(int64_t position) const { return first + position * stride; }
};

inline void for_each_line(const AxisSplit& lines, FunctionRef<void(const Line&)> visit) {
  const int64_t length = lines.length.value();
  const int64_t inner = lines.inner.value();
  const int64_t count = (lines.outer * lines.inner).value();
  for (int64_t index = 0; index < count; ++index)
    visit({index, index / inner * length * inner + index % inner, inner, length});
}

}  // namespace winnow
