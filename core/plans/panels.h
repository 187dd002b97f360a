// The layout of quantised weights on both devices. Columns are cut into panels of 16, and a panel
// holds, for each step along the depth, one cell of each column side by side. A cell is a 32-bit
// word of codes, or one scale or zero point. So a product reads its weights in order, and a lane
// of a vector or of a warp keeps to its own columns.
#pragma once

#include "core/portable.h"

namespace winnow {

inline constexpr int kPanelColumns = 16;
inline constexpr int kWordBytes = 4;
inline constexpr int kWordBits = 32;

// The place of a cell, in a matrix that has `steps` cells for each column.
WINNOW_HOST_DEVICE int64_t cell_index(int64_t column, int64_t step, int64_t steps) {
  return (column / kPanelColumns * steps + step) * kPanelColumns + column % kPanelColumns;
}

// Packs matrices of [depth, columns] elements. What pads a word or a panel is zero.
struct PanelPlan {
  int64_t matrices = 1;
  int64_t depth = 0;
  int64_t columns = 0;
  bool transposed = false;  // Stored as [columns, depth].
  int element_bytes = 1;

  // 1, or the number of codes in a word, from its low bits up. Each is an element of one byte.
  int fields = 1;

  int offset = 0;          // Added to elements of one byte, to change their signedness.
  bool with_sums = false;  // Whether a last word holds the sum of the column's signed bytes.

  WINNOW_HOST_DEVICE int cell_bytes() const { return fields > 1 ? kWordBytes : element_bytes; }
  WINNOW_HOST_DEVICE int64_t steps() const { return ceil_div(depth, fields) + (with_sums ? 1 : 0); }
  WINNOW_HOST_DEVICE int64_t padded_columns() const { return round_up(columns, kPanelColumns); }
  WINNOW_HOST_DEVICE int64_t matrix_bytes() const {
    return padded_columns() * steps() * cell_bytes();
  }
};

// Writes all cells of one column, which may be padding.
WINNOW_HOST_DEVICE void pack_column(const PanelPlan& plan, const uint8_t* from, int64_t matrix,
                                    int64_t column, uint8_t* to) {
  const int64_t stride = (plan.transposed ? 1 : plan.columns) * plan.element_bytes;
  const int64_t first = matrix * plan.depth * plan.columns;
  from += (first + column * (plan.transposed ? plan.depth : 1)) * plan.element_bytes;
  const int64_t depth = column < plan.columns ? plan.depth : 0, steps = plan.steps();
  const int size = plan.cell_bytes(), bits = kWordBits / plan.fields;
  to += matrix * plan.matrix_bytes() + cell_index(column, 0, steps) * size;
  uint32_t sum = 0;
  for (int64_t step = 0, k = 0; step < steps; ++step) {
    uint32_t cell = plan.with_sums && step == steps - 1 ? sum : 0;
    for (int field = 0; field < plan.fields && k < depth; ++field, ++k) {
      const uint8_t code = from[k * stride] + plan.offset;
      cell |= uint32_t{code} << field * bits;
      sum += static_cast<int8_t>(code);
      for (int i = 1; i < plan.element_bytes; ++i) cell |= uint32_t{from[k * stride + i]} << 8 * i;
    }
    for (int i = 0; i < size; ++i) to[step * kPanelColumns * size + i] = cell >> 8 * i;
  }
}

}  // namespace winnow
