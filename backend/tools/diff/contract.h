// The numerical contract of docs/numerics.md, as rules for comparing.
#pragma once

#include <map>
#include <span>

#include "backend/tools/diff/difference.h"
#include "graph/ir.h"
#include "winnow/diff.h"

namespace winnow::diff {

// The coarsest type in which devices may have rounded differently, on the way to a value.
enum class Rounding : uint8_t { kNone, kFloat64, kFloat32, kFloat16, kCoarser };

// The coarsest floating-point type in the value.
Rounding precision_of(const Value& value);

// Each of the two is the user's for this name, or else the default for such rounding.
Tolerance tolerance_for(const std::string& name, const Value& expected, Rounding rounding,
                        const DiffOptions& options);

bool has_own_tolerance(const std::string& name, const DiffOptions& options);

}  // namespace winnow::diff
