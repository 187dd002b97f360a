#pragma once

#include "core/fault.h"
#include "core/reducers.h"
#include "core/shape.h"

namespace winnow {

// Turns [outer, length, inner] into [outer, inner]: of `type`, or of int64 where the kind is a
// position.
struct ReducePlan {
  ReduceKind kind;
  DType type;
  AxisSplit lines;
};

// The error of asking for a position in an empty line.
inline constexpr Fault kNothingToPick{FaultKind::kIndexOutOfRange, 0, 0, 0};

}  // namespace winnow
