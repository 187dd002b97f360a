#pragma once

#include <vector>

#include "core/scalar_ops.h"
#include "core/shape.h"

namespace winnow {

inline constexpr int kMaxOperands = 3;

struct ElementwiseOperand {
  DType type;
  Shape shape;  // Aligned with the result's last axes. Each length is the result's, or provably 1.
};

// One scalar op, applied over broadcast operands.
struct ElementwisePlan {
  ScalarOp op;
  ScalarParams params;
  DType type;
  Shape shape;
  std::vector<ElementwiseOperand> operands;

  // Whether a zero in the second operand is a fault, at the position of the result's element.
  bool faults_on_zero() const;
};

// An axis of the result, or several neighbours that every operand treats alike.
struct BroadcastAxis {
  Dim length;
  unsigned operands;  // Bit k is set if operand k runs along the axis, and clear if it repeats.

  bool moves(int operand) const { return (operands >> operand & 1) != 0; }
};

// The fewest axes that describe the plan, innermost first. There is at least one.
std::vector<BroadcastAxis> merged_axes(const ElementwisePlan& plan);

}  // namespace winnow
