// The inner loops of every strided copy on the CPU.
#pragma once

#include <cstddef>

#include "core/portable.h"

namespace winnow {

// One axis of a copy. Strides are in bytes.
struct CopyAxis {
  int64_t extent = 1;
  int64_t from_stride = 0;
  int64_t to_stride = 0;
};

// Rows of items, each `item_bytes` long. A row's items are adjacent in the destination.
struct CopyBlock {
  CopyAxis rows;
  CopyAxis columns;
  int64_t item_bytes;

  // Whether a column is contiguous in the source, and a row is not.
  bool transposes() const {
    return rows.from_stride == item_bytes && columns.from_stride != item_bytes &&
           columns.from_stride != 0;
  }
};

// Neither pointer needs any alignment.
void copy_block(const CopyBlock& block, const std::byte* from, std::byte* to);

}  // namespace winnow
