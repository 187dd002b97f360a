#include <map>

#include "graph/keys.h"
#include "graph/load/vendor/quantized_terms.h"
#include "graph/passes/passes.h"

namespace winnow {
namespace {

// How much larger than its inputs a node's results may be: room for anchors and grids.
constexpr int64_t kGrowthPerNode = int64_t{1} << 20;

// The same for a conversion of what may be a table.
constexpr int64_t kGrowthPerTable = 256;

// How much one pass of folding may add to the model.
constexpr int64_t kTotalGrowth = int64_t{1} << 30;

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

// Whether the op's inputs, after its first, are weights that kernels prepare once.
bool takes_weights(const Node& node) {
  return is_any_of(node, {"Conv", "ConvTranspose", "Gemm", "MatMul", "GRU", "LSTM", "RNN"}) ||
         (node.domain == kInternalDomain && node.op.starts_with("PackedMatMul"));
}

// The values, by id, from which such weights are computed with no input of the model.
std::vector<bool> find_weights(const Model& model) {
  std::vector<bool> is_fixed(model.values.size());
  const auto reads_fixed = [&](ValueId input) {
    return input == kNoValue || is_fixed[input] || model.values[input].constant;
  };
  for (const Node& node : model.main.nodes)
    if (std::all_of(node.inputs.begin(), node.inputs.end(), reads_fixed))
      for (const ValueId output : node.outputs)
        if (output != kNoValue) is_fixed[output] = true;

  std::vector<bool> is_weight(model.values.size());
  for (auto node = model.main.nodes.rbegin(); node != model.main.nodes.rend(); ++node) {
    const bool makes_weight =
        std::any_of(node->outputs.begin(), node->outputs.end(),
                    [&](ValueId output) { return output != kNoValue && is_weight[output]; });
    if (!makes_weight && !takes_weights(*node)) continue;
    for (std::size_t at = makes_weight ? 0 : 1; at < node->inputs.size(); ++at)
      if (const ValueId input = node->inputs[at]; input != kNoValue)
        is_weight[input] = is_fixed[input];
  }
  return is_weight;
}

// The values, by id, that a reduction along constant axes reads.
std::vector<bool> find_reduced(const Model& model) {
  std::vector<bool> is_reduced(model.values.size());
  for (const Node& node : model.main.nodes) {
    if (!node.domain.empty() || !node.op.starts_with("Reduce")) continue;
    const ValueId axes = input_at(node, 1);
    if (axes == kNoValue || model.values[axes].constant) is_reduced[node.inputs[0]] = true;
  }
  return is_reduced;
}

class Folder {
 public:
  Folder(const Model& model, const OptimizeOptions& options, Conversions conversions)
      : options_(options),
        conversions_(conversions),
        is_weight_(find_weights(model)),
        is_reduced_(find_reduced(model)) {}

  // Whether the node became constants.
  bool operator()(const Node& node, Sweep& sweep) {
    if (node.domain != kInternalDomain || node.op != vendor::kPackPanels) return fold(node, sweep);
    // Products that share weights, as the branches of a merged decoder do, share the panels too.
    ValueId& known =
        packed_.try_emplace({node.inputs[0], operation_key(node).value()}, kNoValue).first->second;
    if (sweep.tensor(known) == nullptr) {
      known = node.outputs[0];
      return fold(node, sweep);
    }
    sweep.replace(node, node.outputs[0], known);
    sweep.release(node.inputs[0]);
    return true;
  }

 private:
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
    const int64_t allowed =
        std::min(read + growth_allowed(node, sweep), freed + kTotalGrowth - growth_);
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

  int64_t growth_allowed(const Node& node, const Sweep& sweep) const {
    const ValueId output = node.outputs[0];
    const auto is_in = [&](const std::vector<bool>& values) {
      return output != kNoValue && output < std::ssize(values) && values[output];
    };
    if (!is_conversion(node)) return is_in(is_weight_) ? kTotalGrowth : kGrowthPerNode;
    if (conversions_ == Conversions::kKeep) return kGrowthPerTable;

    // A table that is widened only for its rows' lengths is dropped again when those are folded.
    return is_in(is_reduced_) && sweep.uses(output) == 1 ? kTotalGrowth : kGrowthPerNode;
  }

  const OptimizeOptions& options_;
  Conversions conversions_;
  std::vector<bool> is_weight_;
  std::vector<bool> is_reduced_;
  int64_t growth_ = 0;
  std::map<std::pair<ValueId, std::string>, ValueId> packed_;  // By the weights and the packing.
};

}  // namespace

Sweep::Pass fold_constants(const Model& model, const OptimizeOptions& options,
                           Conversions conversions) {
  return Folder(model, options, conversions);
}

}  // namespace winnow
