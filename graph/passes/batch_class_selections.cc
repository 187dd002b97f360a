// SSD's post-processing loops over the classes, and an export unrolls that loop:
//
//   passed = scores[:, c] > threshold
//   best, at = topk(scores[:, c][passed], min(limit, count(passed)))
//   lists of best, of boxes[passed][at] and of full_like(best, c), each joined by a Concat
//
// That takes a count on the device and several launches for each class, and 90 classes have more
// counts than a segment. Taking each class's best first, and then those that pass, gives the same
// lists from one TopK and one count.
#include <algorithm>
#include <map>
#include <tuple>

#include "graph/passes/passes.h"
#include "graph/passes/patterns.h"

namespace winnow {
namespace {

using enum DType;

// One turn of the loop.
struct Selection {
  const Node* top;
  ValueId passed_positions;
  ValueId scores, threshold;
  int64_t class_index, limit;
};

// What one input of a Concat takes from its selection: the scores, if neither of these is set.
struct Part {
  Selection selection;
  ValueId table = kNoValue;
  const Tensor* label = nullptr;
};

class PartFinder : Patterns {
 public:
  explicit PartFinder(const Sweep& sweep) : Patterns(sweep), sweep_(sweep) {}

  std::optional<Part> find(ValueId value) const {
    ValueId best = source(value), at = kNoValue, table = kNoValue, positions = kNoValue;
    const Pattern rows = op("GatherND", {any(table), any(positions)}, {{"batch_dims", 0}});
    if (op("Gather", {rows, any(at)}, {{"axis", 0}})(value)) {
      const std::optional<Selection> found = selection_behind(at);
      if (!found || found->top->outputs.back() != at || found->passed_positions != positions)
        return std::nullopt;
      return Part{.selection = *found, .table = table};
    }
    const Tensor* label = nullptr;
    if (op("ConstantOfShape", {whole_shape(any(best))})(value)) {
      const Node& fill = *producer(value, "ConstantOfShape");
      if (!fill.has("value") || fill.tensor("value").size() != 1) return std::nullopt;
      label = &fill.tensor("value");
    }
    const std::optional<Selection> found = selection_behind(best);
    if (!found || found->top->outputs[0] != best) return std::nullopt;
    return Part{.selection = *found, .label = label};
  }

 private:
  Pattern whole_shape(Pattern of) const {
    return op("Shape", {std::move(of)}, {{"start", 0}, {"end", kToTheEnd}});
  }

  bool is_scalar(ValueId value) const {
    const Tensor* constant = sweep_.tensor(value);
    return constant != nullptr && constant->rank() == 0;
  }

  std::optional<Selection> selection_behind(ValueId result) const {
    const Node* top = producer(result, "TopK");
    if (top == nullptr || top->outputs.size() != 2 || top->outputs[0] == kNoValue ||
        top->integer("largest", 1) != 1 || top->integer("sorted", 1) != 1 ||
        (top->integer("axis") != 0 && top->integer("axis") != -1))
      return std::nullopt;
    Selection found{.top = top};
    ValueId column = kNoValue, class_index = kNoValue, limit = kNoValue;
    const Pattern passed_scores =
        op("GatherND", {any(column), any(found.passed_positions)}, {{"batch_dims", 0}});
    const Pattern column_of_scores =
        op("Gather", {any(found.scores), any(class_index)}, {{"axis", 1}});
    const Pattern passed_positions =
        op("Transpose", {op("NonZero", {op("Greater", {same(column), any(found.threshold)})})});
    const Pattern count = op("Gather", {whole_shape(same(top->inputs[0])), integer(0)});
    const Pattern both = op("Concat", {any(limit), op("Unsqueeze", {count, integer(0)})});
    const Pattern k = op("Reshape", {op("ReduceMin", {both}), integer(1)});
    if (!passed_scores(top->inputs[0]) || !column_of_scores(column) ||
        !passed_positions(found.passed_positions) || !k(top->inputs[1]) ||
        producer(found.passed_positions, "Transpose")->integers("perm") != Extents{1, 0} ||
        !is_scalar(found.threshold) || !is_scalar(class_index) || !sweep_.integer(class_index) ||
        !sweep_.integer(limit))
      return std::nullopt;
    found.class_index = *sweep_.integer(class_index);
    found.limit = *sweep_.integer(limit);
    return found;
  }

  const Sweep& sweep_;
};

bool are_alike(const Part& a, const Part& b) {
  const auto key = [](const Part& part) {
    return std::tuple(part.selection.scores, part.selection.threshold, part.selection.limit,
                      part.table, part.label != nullptr ? part.label->type() : kUndefined);
  };
  return key(a) == key(b);
}

// For each entry of the joined lists.
struct Entries {
  ValueId scores = kNoValue;
  ValueId turns = kNoValue;      // Which selection it is from.
  ValueId positions = kNoValue;  // In that one's column, as GatherND takes them.
};

ValueId lengths_of(ValueId x, int64_t start, int64_t end, Builder& add) {
  return add.add("Shape", kInt64, {x}, {{"start", start}, {"end", end}});
}

ValueId scalar_zero(Builder& add) { return add.constant(Tensor::of<int64_t>({}, {0})); }

// A row for each class. The scores may have more than two axes, which only a run can tell.
ValueId rows_by_class(ValueId scores, const Extents& classes, Builder& add) {
  const DType type = add.element(scores);
  ValueId rows = add.add("Gather", type, {scores, add.list(classes)}, {{"axis", int64_t{1}}});
  rows = add.add("Reshape", type, {rows, add.list({0, std::ssize(classes), -1})});
  rows = add.add("Transpose", type, {rows}, {{"perm", Extents{1, 0, 2}}});
  return add.add("Flatten", type, {rows}, {{"axis", int64_t{1}}});
}

// Turns a list of offsets in such rows back into coordinates.
ValueId coordinates_of(ValueId offsets, ValueId scores, Builder& add) {
  const ValueId inner = lengths_of(scores, 2, kToTheEnd, add);
  const ValueId strides =
      add.add("CumProd", kInt64, {add.concat({inner, add.list({1})}), scalar_zero(add)},
              {{"reverse", int64_t{1}}});
  const ValueId column = add.add("Unsqueeze", kInt64, {offsets, add.list({1})});
  const ValueId lengths = add.concat({lengths_of(scores, 0, 1, add), inner});
  return add.add("Mod", kInt64, {add.add("Div", kInt64, {column, strides}), lengths});
}

Entries select_all(const Node& origin, const std::vector<Part>& parts, Sweep& sweep) {
  const Selection& first = parts.front().selection;
  Builder add = sweep.builder(origin);
  const DType type = add.element(first.scores);
  Extents classes;
  for (const Part& part : parts) classes.push_back(part.selection.class_index);
  const ValueId rows = rows_by_class(first.scores, classes, add);

  // What does not pass must rank last, even a NaN.
  const auto passes = [&](ValueId x) { return add.add("Greater", kBool, {x, first.threshold}); };
  const ValueId ranked = add.add("Where", type, {passes(rows), rows, first.threshold});
  const ValueId k = add.add("Min", kInt64, {add.list({first.limit}), lengths_of(rows, 1, 2, add)});
  Node top = *first.top;
  const auto result = [&](const char* name, DType element) {
    return add_value(sweep.model(), {.name = origin.name + name,
                                     .type = {.kind = ValueKind::kTensor, .element = element}});
  };
  const ValueId best = result("/best", type), at = result("/at", kInt64);
  become(top, "TopK", {ranked, k});
  top.outputs = {best, at};
  top.sources = origin.sources;
  sweep.add(std::move(top));

  const ValueId found = add.add("NonZero", kInt64, {passes(best)});
  const ValueId kept = add.add("Transpose", kInt64, {found});
  return {add.add("GatherND", type, {best, kept}),
          add.add("Gather", kInt64, {found, scalar_zero(add)}),
          coordinates_of(add.add("GatherND", kInt64, {at, kept}), first.scores, add)};
}

Tensor labels_of(const std::vector<Part>& parts) {
  Tensor labels(parts.front().label->type(), {std::ssize(parts)});
  auto* next = static_cast<std::byte*>(labels.mutable_data());
  for (const Part& part : parts)
    next =
        std::copy_n(static_cast<const std::byte*>(part.label->data()), part.label->bytes(), next);
  return labels;
}

class SelectionBatcher {
 public:
  bool operator()(Node& node, Sweep& sweep) {
    if (!is_op(node, "Concat") || node.inputs.size() < 2 || node.integer("axis", 1) != 0)
      return false;
    const PartFinder finder(sweep);
    std::vector<Part> parts;
    std::vector<ValueId> lists;
    for (const ValueId input : node.inputs) {
      const std::optional<Part> part = finder.find(input);
      if (!part || (!parts.empty() && !are_alike(*part, parts.front()))) return false;
      parts.push_back(*part);
      lists.push_back(part->selection.top->outputs[0]);
    }
    Entries& entries = entries_[lists];
    if (!sweep.is_visible(entries.scores)) {
      for (const Part& part : parts) add_sources(node, *part.selection.top);
      entries = select_all(node, parts, sweep);
    }
    if (parts.front().table != kNoValue) {
      become(node, "GatherND", {parts.front().table, entries.positions});
    } else if (parts.front().label != nullptr) {
      become(node, "Gather", {sweep.builder(node).constant(labels_of(parts)), entries.turns});
    } else {
      become(node, "Identity", {entries.scores});
    }
    return false;
  }

 private:
  std::map<std::vector<ValueId>, Entries> entries_;  // By the selections' scores.
};

}  // namespace

Sweep::Pass batch_class_selections() { return SelectionBatcher(); }

}  // namespace winnow
