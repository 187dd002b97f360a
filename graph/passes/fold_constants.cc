#include "graph/passes/passes.h"
#include "graph/passes/sweep.h"

namespace winnow {
namespace {

// How much larger than its inputs a node's results may be: room for anchors and grids, but not
// for a widened table.
constexpr int64_t kGrowthPerNode = int64_t{1} << 20;

// How much all folding together may add to the model.
constexpr int64_t kTotalGrowth = int64_t{256} << 20;

int64_t bytes_of(const Value& value) {
  if (value.kind() == ValueKind::kMap) return value.map().keys.bytes() + value.map().values.bytes();
  if (value.kind() == ValueKind::kNone) return 0;
  int64_t bytes = 0;
  if (value.kind() == ValueKind::kSequence) {
    for (const Value& item : value.sequence().items) bytes += sizeof(Value) + bytes_of(item);
    return bytes;
  }
  if (value.tensor().type() == DType::kString)
    for (const std::string& text : value.tensor().values<std::string>()) bytes += std::ssize(text);
  return bytes + value.tensor().bytes();
}

class Folder {
 public:
  explicit Folder(const OptimizeOptions& options) : options_(options) {}

  // Whether the node became constants.
  bool fold(const Node& node, Sweep& sweep) {
    if (!subgraphs(node).empty()) return false;
    std::vector<Value> inputs;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue && !sweep.model().values[input].constant) return false;
      inputs.push_back(input == kNoValue ? Value() : *sweep.model().values[input].constant);
    }
    int64_t read = 0;
    int64_t freed = 0;
    for (std::size_t at = 0; at < inputs.size(); ++at) {
      const int64_t bytes = bytes_of(inputs[at]);
      read += bytes;
      if (sweep.uses(node.inputs[at]) == 1) freed += bytes;
    }
    const int64_t allowed = std::min(read + kGrowthPerNode, freed + kTotalGrowth - growth_);
    if (allowed < 0) return false;
    std::optional<std::vector<Value>> outputs = options_.evaluate(node, inputs, allowed);
    if (!outputs) return false;

    growth_ -= freed;
    for (std::size_t at = 0; at < node.outputs.size(); ++at) {
      if (node.outputs[at] == kNoValue) continue;
      growth_ += bytes_of(outputs->at(at));
      set_constant(sweep.model().values[node.outputs[at]], std::move(outputs->at(at)));
    }
    for (const ValueId input : node.inputs) sweep.release(input);
    return true;
  }

 private:
  const OptimizeOptions& options_;
  int64_t growth_ = 0;
};

}  // namespace

void fold_constants(Model& model, const OptimizeOptions& options) {
  Folder folder(options);
  Sweep::run(model, [&](Node& node, Sweep& sweep) { return !folder.fold(node, sweep); });
}

}  // namespace winnow
