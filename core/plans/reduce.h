#pragma once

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

}  // namespace winnow
