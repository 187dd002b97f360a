#pragma once

#include "core/plans/matmul.h"
#include "core/shape.h"

namespace winnow {

struct ShapedMatMul {
  MatMulPlan plan;
  Shape result;
};

// NumPy's rule: vectors count as matrices, and the other axes broadcast.
ShapedMatMul plan_matmul(const Shape& a, const Shape& b);

}  // namespace winnow
