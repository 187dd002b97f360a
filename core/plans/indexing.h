// What the gathers and scatters do, with the differences between the ops reduced to strides.
#pragma once

#include <vector>

#include "core/dim.h"
#include "core/scatter_reduction.h"
#include "winnow/dtype.h"

namespace winnow {

// Pairs each item with a row of the data. An item is a row of a gather's output, or of a scatter's
// updates; for GatherElements and ScatterElements a row is one element. Item `i` goes with row
//   sum(coordinate of i on `positions` * stride) + sum(index in tuple `i % tuples` * stride).
struct IndexPlan {
  struct Axis {
    Dim extent;
    Dim stride;  // In rows of the data.
  };

  DType type = DType::kUndefined;
  DType index_type = DType::kInt64;
  Dim row_elements;
  Dim data_rows;
  Dim items;
  Dim tuples;  // Fewer than `items` where Gather uses its indices again for each outer position.

  std::vector<Axis> positions;  // Outermost first. Their extents multiply to `items`.
  std::vector<Axis> indexed;    // One for each index of a tuple.

  // Items and rows both split evenly into this many runs, and each item's row is in its own run.
  Dim slabs = 1;
  Dim items_per_slab;
  Dim rows_per_slab;
};

struct ScatterPlan {
  IndexPlan rows;
  ScatterReduction reduction = ScatterReduction::kNone;
  bool distinct = false;  // Whether the host has proved that no two items share a row.
};

// TensorScatter, on a cache of [batch, lines, length, row] and an update of
// [batch, lines, written, row].
struct CacheUpdatePlan {
  DType type = DType::kUndefined;
  Dim batch;
  Dim lines;
  Dim length;
  Dim written;
  Dim row_elements;
  bool circular = false;
};

}  // namespace winnow
