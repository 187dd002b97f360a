// PyTorch writes EmbeddingBag as a Loop over bags, whose body is
//   reduce(table[ids[starts[i]:ends[i]]] * weights[starts[i]:ends[i], None], axis 0).
// backend/ops/embedding_bag.cc defines the op that replaces it.
#include <algorithm>
#include <unordered_set>

#include "core/dispatch.h"
#include "graph/passes/passes.h"

namespace winnow {
namespace {

// tensor[starts[i]:ends[i]]
struct BagSlice {
  ValueId tensor;
  ValueId starts;
  ValueId ends;
};

struct Bags {
  std::string mode;
  ValueId table;
  BagSlice ids;
  ValueId weights = kNoValue;
};

// An input that is left out has the value `fallback`.
bool input_is(const Node& node, int position, int64_t fallback, const Sweep& sweep) {
  const ValueId input = input_at(node, position);
  return input == kNoValue || sweep.integer(input) == fallback;
}

const Node* row_gather(ValueId value, const Sweep& sweep) {
  const Node* gather = sweep.producer(value, "Gather");
  return gather != nullptr && gather->integer("axis") == 0 ? gather : nullptr;
}

const Node* row_slice(ValueId value, const Sweep& sweep) {
  const Node* slice = sweep.producer(value, "Slice");
  const bool is_plain =
      slice != nullptr && input_is(*slice, 3, 0, sweep) && input_is(*slice, 4, 1, sweep);
  return is_plain ? slice : nullptr;
}

// What a scalar is made from by turning it into a list, or the other way.
ValueId same_element(ValueId value, const Sweep& sweep) {
  const Node* node = sweep.producer(value);
  const bool is_view = node != nullptr && is_any_of(*node, {"Unsqueeze", "Squeeze"});
  return is_view ? node->inputs[0] : value;
}

class BodyMatcher {
 public:
  BodyMatcher(const Graph& body, const Sweep& sweep)
      : body_(body), sweep_(sweep), inner_(body.inputs.begin(), body.inputs.end()) {
    for (const Node& node : body.nodes) inner_.insert(node.outputs.begin(), node.outputs.end());
  }

  std::optional<Bags> match() const {
    const ValueId proceed = sweep_.original(body_.outputs[0]);
    if (proceed != body_.inputs[1] && sweep_.integer(proceed) != 1) return std::nullopt;
    const Node* reduce = sweep_.producer(sweep_.original(body_.outputs[1]));
    if (reduce == nullptr || mode_of(*reduce).empty() || reduce->flag("keepdims") ||
        sweep_.integer(input_at(*reduce, 1)) != 0)
      return std::nullopt;

    const Node* product = sweep_.producer(reduce->inputs[0], "Mul");
    const Node* rows = row_gather((product != nullptr ? product : reduce)->inputs[0], sweep_);
    const std::optional<BagSlice> ids = rows != nullptr ? bag_slice(rows->inputs[1]) : std::nullopt;
    if (!ids || !is_outer(rows->inputs[0])) return std::nullopt;
    Bags bags{mode_of(*reduce), rows->inputs[0], *ids};
    if (product != nullptr) bags.weights = weights_of(product->inputs[1], *ids);
    if (product != nullptr && bags.weights == kNoValue) return std::nullopt;
    return bags;
  }

 private:
  static std::string mode_of(const Node& node) {
    if (is_op(node, "ReduceSum")) return "sum";
    if (is_op(node, "ReduceMean")) return "mean";
    return is_op(node, "ReduceMax") ? "max" : "";
  }

  bool is_outer(ValueId value) const { return value != kNoValue && !inner_.contains(value); }

  // The list of which `bound` is element i.
  ValueId list_of(ValueId bound) const {
    const Node* gather = row_gather(same_element(bound, sweep_), sweep_);
    return gather != nullptr && gather->inputs[1] == body_.inputs[0] ? gather->inputs[0] : kNoValue;
  }

  std::optional<BagSlice> bag_slice(ValueId value) const {
    const Node* slice = row_slice(value, sweep_);
    if (slice == nullptr) return std::nullopt;
    const BagSlice bag{slice->inputs[0], list_of(slice->inputs[1]), list_of(slice->inputs[2])};
    if (!is_outer(bag.tensor) || !is_outer(bag.starts) || !is_outer(bag.ends)) return std::nullopt;
    return bag;
  }

  ValueId weights_of(ValueId column, const BagSlice& ids) const {
    const Node* unsqueeze = sweep_.producer(column, "Unsqueeze");
    if (unsqueeze == nullptr || sweep_.integer(unsqueeze->inputs[1]) != 1) return kNoValue;
    const std::optional<BagSlice> bag = bag_slice(unsqueeze->inputs[0]);
    return bag && bag->starts == ids.starts && bag->ends == ids.ends ? bag->tensor : kNoValue;
  }

  const Graph& body_;
  const Sweep& sweep_;
  std::unordered_set<ValueId> inner_;
};

bool is_length_of(ValueId length, ValueId tensor, const Sweep& sweep) {
  const Node* gather = row_gather(same_element(length, sweep), sweep);
  if (gather == nullptr || sweep.integer(gather->inputs[1]) != 0) return false;
  const Node* shape = sweep.producer(gather->inputs[0], "Shape");
  return shape != nullptr && shape->inputs[0] == tensor && shape->integer("start", 0) == 0;
}

// The list of which `value` is all from `first` on, or else kNoValue.
ValueId list_with_tail(ValueId value, int64_t first, const Sweep& sweep) {
  const Node* slice = row_slice(value, sweep);
  const bool is_tail = slice != nullptr && sweep.integer(slice->inputs[1]) == first &&
                       sweep.integer(slice->inputs[2]) == kToTheEnd;
  return is_tail ? slice->inputs[0] : first == 0 ? value : kNoValue;
}

// Where the bounds are only `offsets` with the number of ids appended, those offsets.
ValueId plain_offsets(const BagSlice& ids, ValueId trips, const Sweep& sweep) {
  const ValueId bounds = list_with_tail(ids.starts, 0, sweep);
  const Node* concat = sweep.producer(bounds, "Concat");
  const bool is_plain = concat != nullptr && concat->inputs.size() == 2 &&
                        list_with_tail(ids.ends, 1, sweep) == bounds &&
                        is_length_of(trips, ids.ends, sweep) &&
                        is_length_of(concat->inputs[1], ids.tensor, sweep);
  return is_plain ? concat->inputs[0] : kNoValue;
}

}  // namespace

bool fuse_embedding_bag(Node& node, Sweep& sweep) {
  if (!is_op(node, "Loop") || node.inputs.size() != 2 || node.outputs.size() != 1) return false;
  const ValueId trips = node.inputs[0];
  if (trips == kNoValue || !input_is(node, 1, 1, sweep)) return false;
  const std::optional<Bags> bags = BodyMatcher(node.graph("body"), sweep).match();
  if (!bags || !is_one_of(FloatTypes{}, sweep.element(bags->table))) return false;

  Node fused = node;
  for (const Node& inner : node.graph("body").nodes) add_sources(fused, inner);
  fused.op = "EmbeddingBag";
  fused.domain = kInternalDomain;
  fused.opset = 1;
  fused.attributes = {{"mode", bags->mode}};
  fused.inputs = {bags->table, bags->ids.tensor, bags->weights};
  Builder add = sweep.builder(node);
  if (const ValueId offsets = plain_offsets(bags->ids, trips, sweep); offsets != kNoValue) {
    fused.inputs.push_back(offsets);
  } else {
    fused.inputs.insert(fused.inputs.end(), {add.cast(bags->ids.starts, DType::kInt64),
                                             add.cast(bags->ids.ends, DType::kInt64), trips});
  }
  sweep.add(std::move(fused));
  return true;
}

}  // namespace winnow
