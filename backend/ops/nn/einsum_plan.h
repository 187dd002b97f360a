// Einsum as a chain of matrix products, over strided views that either device can copy.
#pragma once

#include <string_view>

#include "core/plans/matmul.h"
#include "core/plans/strided_view.h"

namespace winnow {

struct EinsumPlan {
  // Values are numbered: the inputs, a scalar 1, and then the result of each step.
  struct Operand {
    int value;
    StridedView view;
  };

  struct Step {
    Operand a;
    Operand b;
    MatMulPlan product;
    int64_t results;
  };

  std::vector<Step> steps;
  Operand output;  // The view's extents are the output's shape.
};

// Operands are contracted from left to right. Lengths of 1 broadcast.
EinsumPlan plan_einsum(std::string_view equation, const std::vector<Extents>& inputs);

}  // namespace winnow
