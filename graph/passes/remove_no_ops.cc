#include "core/dispatch.h"
#include "graph/passes/passes.h"

namespace winnow {
namespace {

// A Cast to one of these may saturate an infinity.
bool is_float8(DType type) { return is_floating(type) && dtype_size(type) == 1; }

bool returns_its_input(const Node& node, const Sweep& sweep) {
  if (is_op(node, "Cast"))
    return node.integer("to") == static_cast<int64_t>(sweep.element(node.inputs[0])) &&
           !is_float8(sweep.element(node.inputs[0]));
  if (is_op(node, "Dropout")) {
    const ValueId training = input_at(node, 2);
    const bool mask_is_read = node.outputs.size() > 1 && sweep.uses(node.outputs[1]) > 0;
    return !mask_is_read && (training == kNoValue || sweep.integer(training) == 0);
  }
  return is_op(node, "Identity");
}

}  // namespace

bool remove_no_ops(Node& node, Sweep& sweep) {
  if (!returns_its_input(node, sweep)) return false;
  sweep.replace(node, node.outputs[0], node.inputs[0]);
  return true;
}

}  // namespace winnow
