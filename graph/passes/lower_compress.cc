#include "graph/passes/passes.h"

namespace winnow {

// A condition that is shorter than the data selects nothing past its end. One that is longer, and
// true past the data's end, gives an index out of range, as it does in Compress.
bool lower_compress(Node& node, Sweep& sweep) {
  if (!is_op(node, "Compress")) return false;
  Builder add = sweep.builder(node);
  // The Squeeze refuses a condition of a higher rank.
  const ValueId positions =
      add.add("Squeeze", DType::kInt64,
              {add.add("NonZero", DType::kInt64, {node.inputs[1]}), add.list({0})});
  ValueId data = node.inputs[0];
  if (!node.has("axis")) data = add.reshape(data, add.list({-1}));
  become(node, "Gather", {data, positions}, {{"axis", node.integer("axis", 0)}});
  return false;
}

}  // namespace winnow
