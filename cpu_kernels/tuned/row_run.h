// The inner loop of a RowFinder, in vectors.
#pragma once

#include <span>

#include "core/portable.h"

namespace winnow {

struct RowAxis {
  int64_t extent;
  int64_t stride;
};

// Consecutive tuples of indices. Tuple i names the row `base + i * step`, plus what it indexes.
struct RowRun {
  static constexpr int kMaxDepth = 4;

  std::span<const RowAxis> axes;  // One to kMaxDepth.
  int64_t base;
  int64_t step;
};

// False if an index is out of range. The rows then mean nothing.
bool find_rows(const RowRun& run, const int32_t* indices, std::span<int64_t> rows);
bool find_rows(const RowRun& run, const int64_t* indices, std::span<int64_t> rows);

}  // namespace winnow
