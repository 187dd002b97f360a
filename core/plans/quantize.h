#pragma once

#include "core/portable.h"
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
};

}  // namespace winnow
