#include <algorithm>
#include <unordered_map>

#include "graph/keys.h"
#include "graph/passes/passes.h"

namespace winnow {
namespace {

class Merger {
 public:
  explicit Merger(const OptimizeOptions& options) : options_(options) {}

  bool operator()(Node& node, Sweep& sweep) {
    for (ValueId& input : node.inputs) input = first_equal_constant(input, sweep);
    std::optional<std::string> key = options_.is_random(node) ? std::nullopt : operation_key(node);
    if (!key) return false;
    key->append(reinterpret_cast<const char*>(node.inputs.data()),
                node.inputs.size() * sizeof(ValueId));

    // A node that is not dead has an output.
    const ValueId output = *std::max_element(node.outputs.begin(), node.outputs.end());
    ValueId& known = nodes_.try_emplace(std::move(*key), kNoValue).first->second;
    if (!sweep.is_visible(known)) {
      known = output;
      return false;
    }
    Node& first = *sweep.producer(known);
    add_sources(first, node);
    for (std::size_t at = 0; at < node.outputs.size(); ++at)
      sweep.replace(node, node.outputs[at], first.outputs[at]);
    return true;
  }

 private:
  ValueId first_equal_constant(ValueId value, const Sweep& sweep) {
    const Tensor* tensor = sweep.tensor(value);
    if (tensor == nullptr) return value;
    std::optional<std::string> bytes = tensor_key(*tensor);
    if (!bytes) return value;
    return constants_.try_emplace(std::move(*bytes), value).first->second;
  }

  const OptimizeOptions& options_;
  std::unordered_map<std::string, ValueId> constants_;
  std::unordered_map<std::string, ValueId> nodes_;  // Each by one of its outputs.
};

}  // namespace

Sweep::Pass merge_duplicates(const OptimizeOptions& options) { return Merger(options); }

}  // namespace winnow
