#pragma once

#include "core/dim.h"
#include "core/plans/panels.h"
#include "core/scalar_ops.h"

namespace winnow {

// What turns an unsigned byte into a signed one, and back.
inline constexpr int kSignOffset = 128;

// The panels of an integer product's right-hand side: signed bytes, and each column's sum.
inline PanelPlan integer_panels(int64_t matrices, int64_t depth, int64_t columns, bool is_signed) {
  return {.matrices = matrices,
          .depth = depth,
          .columns = columns,
          .fields = kWordBytes,
          .offset = is_signed ? 0 : kSignOffset,
          .with_sums = true};
}

// y[rows, columns] = (a[rows, depth] - a_zero) * (b[depth, columns] - b_zero) on bytes, in int32
// that wraps. With scales, the result is float(y) * (a_scale * b_scale) + bias instead.
struct IntegerProductPlan {
  Dim rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  bool a_signed = false;
  bool b_signed = false;  // As it was before packing, and as its zero points are.

  // How many there are. They repeat along the rows or columns, counted through all matrices.
  int64_t a_zeros = 0;
  int64_t b_zeros = 0;
  int64_t b_scales = 0;  // 0, 1 or `columns`.

  // Of codes, in a column. Its sum follows them.
  WINNOW_HOST_DEVICE int64_t words() const { return ceil_div(depth, kWordBytes); }
  WINNOW_HOST_DEVICE int64_t matrix_words() const {
    return round_up(columns, kPanelColumns) * (words() + 1);
  }
};

// All but `a` and `b` may be null.
struct IntegerOperands {
  const uint8_t* a;
  const int32_t* b;  // In integer_panels.
  const uint8_t* a_zero;
  const uint8_t* b_zero;
  const float* a_scale;
  const float* b_scale;
  const float* bias;
};

// A byte of either signedness, moved to the range of a signed one.
WINNOW_HOST_DEVICE int32_t as_signed(uint8_t byte, bool is_signed) {
  return is_signed ? static_cast<int8_t>(byte) : byte - kSignOffset;
}

// Likewise for the zero point of a row or column.
WINNOW_HOST_DEVICE int32_t signed_zero(const uint8_t* zeros, int64_t count, int64_t line,
                                       bool is_signed) {
  return as_signed(count == 0 ? 0 : zeros[line < count ? line : line % count], is_signed);
}

// The bits of a result, from its sum. Each step rounds, as the separate ops would.
WINNOW_HOST_DEVICE uint32_t finish_sum(const IntegerProductPlan& plan, const IntegerOperands& in,
                                       int64_t column, uint32_t sum) {
  if (plan.b_scales == 0) return sum;
  const float scale =
      (in.a_scale != nullptr ? *in.a_scale : 1) * in.b_scale[plan.b_scales > 1 ? column : 0];
  float y = static_cast<float>(static_cast<int32_t>(sum)) * scale;
  if (in.bias != nullptr) y += in.bias[column];
  return bits_as<uint32_t>(scalar::apply<ScalarOp::kCast, float>({}, y));
}

}  // namespace winnow
