#pragma once

#include "core/scalar_ops.h"
#include "winnow/dtype.h"

namespace winnow {

// Which scale and zero point each element of a tensor, seen as [outer, length, inner], takes.
struct QuantizePlan {
  int64_t length = 1;
  int64_t inner = 1;

  // 0: one for each position along `length`. Otherwise the parameters have the shape
  // [outer, ceil(length / block), inner].
  int64_t block = 0;

  DType precision = DType::kFloat32;  // Of the division that quantises.
  bool saturate = true;

  WINNOW_HOST_DEVICE int64_t parameter_of(int64_t element) const {
    const int64_t line = element / inner, along = line % length;
    if (block == 0) return along;
    return (line / length * ceil_div(length, block) + along / block) * inner + element % inner;
  }
};

// The whole number in [least, most] that stands for a quotient. A NaN gives the zero point.
WINNOW_HOST_DEVICE float quantized_code(float ratio, float zero, float least, float most) {
  if (scalar::apply<ScalarOp::kIsNaN, bool>({}, ratio)) return zero;
  const float code = scalar::apply<ScalarOp::kRound, float>({}, ratio) + zero;
  return code < least ? least : code > most ? most : code;
}

struct Quantization {
  float scale;
  uint8_t zero_point;
};

// The least interval that holds 0 and some values. It passes over a NaN.
struct Interval {
  float low = 0;
  float high = 0;

  WINNOW_HOST_DEVICE void cover(const Interval& other) {
    if (other.low < low) low = other.low;
    if (other.high > high) high = other.high;
  }

  // Maps it onto [0, 255].
  WINNOW_HOST_DEVICE Quantization fit_to_uint8() const {
    constexpr float kMost = 255;
    const float step = (high - low) / kMost;
    const float scale = step > 0 ? step : 1;
    return {scale, static_cast<uint8_t>(quantized_code(-low / scale, 0, 0, kMost))};
  }
};

}  // namespace winnow
