// torchvision's batched_nms returns early where there are no boxes. If their number is on the
// device, that test costs a wait, and it changes nothing: suppressing no boxes keeps none.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/passes/passes.h"

namespace winnow {
namespace {

// The tensor that is empty if `count` is 0, since that is a product of some of its lengths.
ValueId counted_tensor(ValueId count, const Sweep& sweep) {
  constexpr int kLongestChain = 8;
  for (int step = 0; step < kLongestChain; ++step) {
    const Node* node = sweep.producer(count);
    if (node == nullptr) break;
    count = input_at(*node, 0);
    if (is_any_of(*node, {"Shape", "Size"})) return count;
    if (!is_any_of(*node, {"Gather", "ReduceProd", "Reshape", "Slice", "Squeeze", "Unsqueeze"}))
      break;
  }
  return kNoValue;
}

struct Guard {
  ValueId tensor = kNoValue;
  bool is_true_if_empty = true;
};

// count == 0, count > 0, their mirror images and their negations.
Guard read_condition(ValueId condition, const Sweep& sweep) {
  const Node* negation = sweep.producer(condition, "Not");
  const Node* test = sweep.producer(negation != nullptr ? negation->inputs[0] : condition);
  if (test == nullptr || !is_any_of(*test, {"Equal", "Greater", "Less"})) return {};
  const bool is_equality = test->op == "Equal";
  const int zero = test->op == "Less" || (is_equality && sweep.integer(test->inputs[0])) ? 0 : 1;
  if (sweep.integer(test->inputs[zero]) != 0) return {};
  return {counted_tensor(test->inputs[1 - zero], sweep), is_equality == (negation == nullptr)};
}

// Follows the guarded branch for the case that the tensor is empty.
class EmptyRun {
 public:
  EmptyRun(ValueId tensor, const Sweep& sweep) : sweep_(sweep), empty_{tensor} {}

  // Whether it gives a tensor of shape [0], by ops that all take empty inputs.
  bool gives_empty_list(const Graph& branch) {
    for (const Node& node : branch.nodes)
      if (!follow(node)) return false;
    return rank_of_selection(branch.outputs[0]) == 1;
  }

 private:
  std::optional<int64_t> rank_of_selection(ValueId value) const {
    const auto found = selections_.find(value);
    return found == selections_.end() ? std::nullopt : std::optional(found->second);
  }

  bool follow(const Node& node) {
    if (node.inputs.empty()) return false;
    const ValueId output = node.outputs[0];
    if (const auto rank = rank_of_selection(node.inputs[0])) {
      const std::optional<int64_t> result = rank_after(node, *rank);
      if (result) selections_[output] = *result;
      return result.has_value();
    }
    if (is_op(node, "NonMaxSuppression")) {
      selections_[output] = 2;
      return empty_.contains(node.inputs[0]);
    }
    // Nothing broadcasts with a length of 0 but to 0.
    const bool is_elementwise = is_any_of(node, {"Add", "Sub", "Mul"});
    if (!is_elementwise && !is_any_of(node, {"Cast", "Identity", "Slice", "Unsqueeze"}))
      return is_any_of(node, {"ReduceMax", "ReduceMin"});
    if (empty_.contains(node.inputs[0]) || (is_elementwise && empty_.contains(node.inputs[1])))
      empty_.insert(output);
    return true;
  }

  // For the ops that pick the column of box numbers out of a selection.
  std::optional<int64_t> rank_after(const Node& node, int64_t rank) const {
    if (is_any_of(node, {"Cast", "Identity", "Slice"})) return rank;
    const std::optional<int64_t> parameter = sweep_.integer(input_at(node, 1));
    if (!parameter || rank != 2) return std::nullopt;
    if (is_op(node, "Reshape") && parameter == -1) return 1;
    if (is_op(node, "Squeeze") && (parameter == 1 || parameter == -1)) return 1;
    if (is_op(node, "Gather") && (node.integer("axis") == 1 || node.integer("axis") == -1))
      return 1 + sweep_.tensor(node.inputs[1])->rank();
    return std::nullopt;
  }

  const Sweep& sweep_;
  std::unordered_set<ValueId> empty_;
  std::unordered_map<ValueId, int64_t> selections_;  // Empty results of NMS, and their ranks.
};

class GuardRemover {
 public:
  bool operator()(Node& node, Sweep& sweep) {
    note_sizes(node);
    if (!is_op(node, "If") || node.outputs.size() != 1) return false;
    // Where the inputs' shapes decide the condition, it costs no wait.
    const Guard guard = read_condition(node.inputs[0], sweep);
    if (!sized_by_data_.contains(guard.tensor)) return false;

    const char* early = guard.is_true_if_empty ? "then_branch" : "else_branch";
    const char* guarded = guard.is_true_if_empty ? "else_branch" : "then_branch";
    const Tensor* early_result = sweep.tensor(sweep.original(node.graph(early).outputs[0]));
    if (early_result == nullptr || early_result->extents() != Extents{0} ||
        !EmptyRun(guard.tensor, sweep).gives_empty_list(node.graph(guarded)))
      return false;
    inline_branch(node, guarded, sweep);
    return true;
  }

 private:
  void note_sizes(const Node& node) {
    const auto is_sized_by_data = [&](ValueId input) { return sized_by_data_.contains(input); };
    if (is_any_of(node, {"NonZero", "NonMaxSuppression", "Compress", "Unique", "If", "Loop"}) ||
        std::any_of(node.inputs.begin(), node.inputs.end(), is_sized_by_data))
      for (const ValueId output : node.outputs)
        if (output != kNoValue) sized_by_data_.insert(output);
  }

  std::unordered_set<ValueId> sized_by_data_;
};

}  // namespace

Sweep::Pass remove_empty_guard() { return GuardRemover(); }

}  // namespace winnow
