#pragma once

#include "core/dispatch.h"
#include "core/shape.h"

namespace winnow {

// CumSum or CumProd along the middle axis of `lines`.
struct ScanPlan {
  DType type;
  AxisSplit lines;
  bool exclusive;
  bool reverse;
};

// Sums that wrap have the same bits whether they are signed or not, so kernels need only these.
using WrappingSumTypes = decltype(FloatTypes{} + Types<uint32_t, uint64_t>{});

constexpr DType wrapping_sum_type(DType type) {
  if (type == DType::kInt32) return DType::kUint32;
  return type == DType::kInt64 ? DType::kUint64 : type;
}

}  // namespace winnow
