// How random words become the numbers that ops draw, on both devices.
#pragma once

#include <cmath>
#include <numbers>

#include "core/scalar_ops.h"

namespace winnow {

// 53 random bits, in [0, 1), as NumPy's RandomState makes them.
WINNOW_HOST_DEVICE double unit_uniform(uint32_t first, uint32_t second) {
  return double(uint64_t{first >> 5} << 26 | second >> 6) * 0x1p-53;
}

struct Distribution {
  enum class Kind : int64_t { kUniform, kNormal };

  Kind kind;
  double first;   // The low end, or the mean.
  double second;  // The high end, or the standard deviation.

  // How many of unit_uniform's numbers one value takes.
  WINNOW_HOST_DEVICE int draws() const { return kind == Kind::kNormal ? 2 : 1; }

  template <typename T>
  WINNOW_HOST_DEVICE T value(double draw, double second_draw) const {
    const auto rounded = [](double x) { return scalar::apply<ScalarOp::kCast, T>({}, x); };
    if (kind == Kind::kNormal) {
      // The Box-Muller transform.
      const double radius = std::sqrt(-2 * std::log1p(-draw));
      return rounded(first + second * (radius * std::cos(2 * std::numbers::pi * second_draw)));
    }
    // The high end is left out, also after rounding. The least value gets only half its share from
    // rounding to nearest, so this evens that out.
    const T result = rounded(first + (second - first) * draw);
    return first < second && Wide<T>(result) >= second ? rounded(first) : result;
  }
};

// A class's share, given its log-probability and the row's greatest. That of NaN and -inf is 0.
WINNOW_HOST_DEVICE double class_weight(double logit, double top) {
  if (!(logit > -HUGE_VAL)) return 0;
  return logit == top ? 1 : std::exp(logit - top);
}

}  // namespace winnow
