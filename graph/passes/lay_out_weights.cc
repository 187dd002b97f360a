#include <unordered_map>

#include "graph/passes/images.h"
#include "graph/passes/passes.h"

namespace winnow {
namespace {

class WeightLayout {
 public:
  explicit WeightLayout(const OptimizeOptions& options) : options_(options) {}

  bool operator()(Node& node, Sweep& sweep) {
    if (node.domain != kInternalDomain || (node.op != "Conv" && node.op != "ConvTranspose") ||
        !options_.has_gpu_library(node))
      return false;
    // Nodes that shared their weights go on sharing them.
    const auto [entry, is_new] = laid_out_.try_emplace(node.inputs[1], kNoValue);
    if (is_new) entry->second = lay_out(node, sweep);
    if (entry->second == kNoValue) return false;
    sweep.set_input(node, 1, entry->second);
    set_attribute(node, {"channels_last_weights", int64_t{1}});
    return false;
  }

 private:
  ValueId lay_out(const Node& conv, Sweep& sweep) const {
    const Tensor* weights = sweep.tensor(conv.inputs[1]);
    if (weights == nullptr) return kNoValue;
    Node transpose = conv;
    become(transpose, "Transpose", {conv.inputs[1]},
           {{"perm", channels_last_order(weights->rank())}});
    const Value input = *weights;
    const auto result = options_.evaluate(transpose, {&input, 1}, INT64_MAX);
    return result ? sweep.builder(conv).constant(result->front().tensor()) : kNoValue;
  }

  const OptimizeOptions& options_;
  std::unordered_map<ValueId, ValueId> laid_out_;
};

}  // namespace

Sweep::Pass lay_out_weights(const OptimizeOptions& options) { return WeightLayout(options); }

}  // namespace winnow
