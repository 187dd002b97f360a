#pragma once

#include "core/reducers.h"
#include "core/shape.h"

namespace winnow {

// Reduces the rows of `table` that each bag of ids names:
//   y[b, l, :] = reduce over p in [starts[b], ends[b]) of table[ids[p, l], :] * weights[p].
// Without ends, a bag ends where the next starts. Bounds wrap and clamp as those of Slice do.
struct EmbeddingBagPlan {
  ReduceKind kind;  // kSum, kMean or kMax.
  DType type;
  DType id_type;
  Dim bags;
  Dim ids;        // The length of their first axis.
  int64_t lists;  // The product of their other axes: nearly always 1.
  int64_t rows;
  int64_t row_length;
};

struct BagRange {
  int64_t begin;
  int64_t end;  // Never before `begin`.
};

WINNOW_HOST_DEVICE int64_t clamp_bound(int64_t bound, int64_t length) {
  if (bound < 0) bound += length;
  return bound < 0 ? 0 : bound > length ? length : bound;
}

// `ends` may be null.
WINNOW_HOST_DEVICE BagRange bag_range(const int64_t* starts, const int64_t* ends, int64_t bag,
                                      int64_t bags, int64_t ids) {
  const int64_t begin = clamp_bound(starts[bag], ids);
  const int64_t end = clamp_bound(ends != nullptr  ? ends[bag]
                                  : bag + 1 < bags ? starts[bag + 1]
                                                   : ids,
                                  ids);
  return {begin, end < begin ? begin : end};
}

}  // namespace winnow
