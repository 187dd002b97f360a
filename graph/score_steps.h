// The elementwise ops that a MatMulTopK node applies to its product before it selects.
#pragma once

#include <vector>

#include "core/scalar_ops.h"
#include "graph/ir.h"

namespace winnow {

// The node's inputs are the two factors, K, and then the other operands of its steps.
inline constexpr int kSearchK = 2;
inline constexpr int kFirstScoreOperand = 3;

struct ScoreStep {
  // An operand is the product, a position among the node's inputs, or an earlier step's result.
  static constexpr int kProduct = 0;
  static constexpr int result_of(int step) { return ~step; }
  static constexpr int step_of(int operand) { return ~operand; }

  ScalarOp op;
  DType type;
  std::vector<int> operands;
};

// The last step gives the scores. With none, they are the product.
void set_score_steps(Node& node, const std::vector<ScoreStep>& steps);
std::vector<ScoreStep> score_steps(const Node& node);

}  // namespace winnow
