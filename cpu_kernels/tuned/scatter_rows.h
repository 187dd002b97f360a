// Applies a list of updates to their rows, in order, on one thread.
#pragma once

#include <cstddef>

#include "core/plans/indexing.h"

namespace winnow {

struct UpdateList {
  const int64_t* rows;
  const int64_t* items;  // Null where they are consecutive, from `first_item` on.
  int64_t first_item;
  int64_t count;
};

struct ScatterTarget {
  DType type;
  ScatterReduction reduction;
  int64_t row_bytes;
  const std::byte* updates;
  std::byte* data;
  bool prefetches;
};

void apply_updates(const ScatterTarget& target, const UpdateList& list);

}  // namespace winnow
