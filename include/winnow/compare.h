#pragma once

#include <optional>
#include <string>

#include "winnow/value.h"

namespace winnow {

// Floats match where |actual - expected| <= absolute + relative * |expected|, or both are NaN.
// With both at zero they must have the same bits. Everything else must always be equal.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

// Says how the values differ, or gives nothing if they match.
WINNOW_API std::optional<std::string> mismatch(const Value& actual, const Value& expected,
                                               Tolerance tolerance = {});

// One element as text, exact enough to read back.
WINNOW_API std::string format_element(const Tensor& tensor, std::int64_t position);

}  // namespace winnow
