#include "core/dispatch.h"
#include "graph/passes/passes.h"

namespace winnow {
namespace {

// With no more weight columns than this, as in a classifier, the scores are no burden.
constexpr int64_t kFewItems = 1024;

bool is_plain_product(const Node& node) {
  return is_op(node, "MatMul") || (is_op(node, "Gemm") && input_at(node, 2) == kNoValue &&
                                   !node.flag("transA") && node.real("alpha") == 1);
}

bool selects_among_few(const Node& top, const Node& product, const Sweep& sweep) {
  const Tensor* b = sweep.tensor(product.inputs[1]);
  const int64_t axis = top.integer("axis", -1);
  return b != nullptr && b->rank() == 2 && (axis == -1 || axis > 0) &&
         b->extents()[product.flag("transB") ? 0 : 1] <= kFewItems;
}

}  // namespace

bool fuse_matmul_topk(Node& node, Sweep& sweep) {
  if (!is_op(node, "TopK")) return false;
  const ValueId scores = node.inputs[0];
  const Node* product = sweep.producer(scores);
  if (product == nullptr || !is_plain_product(*product) || sweep.uses(scores) != 1 ||
      !sweep.is_local(scores) || !is_one_of(FloatTypes{}, sweep.element(scores)) ||
      selects_among_few(node, *product, sweep))
    return false;
  add_sources(node, *product);

  // A table that is no constant would otherwise be transposed in every run.
  ValueId b = product->inputs[1];
  bool is_transposed = product->flag("transB");
  const Node* transpose = sweep.producer(b, "Transpose");
  if (!is_transposed && transpose != nullptr && transpose->integers("perm") == Extents{1, 0}) {
    b = transpose->inputs[0];
    is_transposed = true;
    add_sources(node, *transpose);
  }
  node.op = "MatMulTopK";
  node.domain = kInternalDomain;
  node.opset = 1;
  node.inputs = {product->inputs[0], b, node.inputs[1]};
  set_attribute(node, {"transB", int64_t{is_transposed}});
  return false;
}

}  // namespace winnow
