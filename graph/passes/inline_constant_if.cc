#include "graph/passes/passes.h"

namespace winnow {

bool inline_constant_if(Node& node, Sweep& sweep) {
  if (!is_op(node, "If")) return false;
  const std::optional<int64_t> condition = sweep.integer(node.inputs[0]);
  if (!condition) return false;
  inline_branch(node, *condition != 0 ? "then_branch" : "else_branch", sweep);
  return true;
}

}  // namespace winnow
