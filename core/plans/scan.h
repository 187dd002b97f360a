#pragma once

#include "core/shape.h"

namespace winnow {

// CumSum or CumProd along the middle axis of `lines`.
struct ScanPlan {
  DType type;
  AxisSplit lines;
  bool exclusive;
  bool reverse;
};

}  // namespace winnow
