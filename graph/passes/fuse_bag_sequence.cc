// PyTorch's default exporter writes EmbeddingBag as
//   rows = table[ids] * weights[:, None]
//   for i in range(count): sequence.append(zeros if bag i is empty else reduce(rows[bag i]))
//   concat(sequence)
// where bag i is bounds[i]:bounds[i + 1]. With a padding id, an inner Loop lists a bag's other
// positions. backend/ops/embedding_bag.cc defines the op that replaces it all.
#include <algorithm>
#include <array>

#include "core/dispatch.h"
#include "graph/load/formulas.h"
#include "graph/passes/passes.h"
#include "graph/passes/patterns.h"

namespace winnow {
namespace {

using namespace formulas;

struct Bags {
  std::string mode;
  ValueId table = kNoValue;
  ValueId ids = kNoValue;
  ValueId weights = kNoValue;  // A column.
  ValueId bounds = kNoValue;
  ValueId count = kNoValue;

  // The last bag's maximum goes on to here, and its mean divides by as many, whatever its bound
  // is. Either this length, or that of the first axis of `measured`.
  ValueId last_end = kNoValue;
  ValueId measured = kNoValue;

  ValueId padding = kNoValue;
  ValueId table_rows = kNoValue;  // What a negative id gains before it meets `padding`.
};

// `while counter < end: state = next(state); counter += 1`
struct While {
  ValueId start = kNoValue;
  ValueId end = kNoValue;
  ValueId counter = kNoValue;
  ValueId first_state = kNoValue;
  ValueId state = kNoValue;
  ValueId next_state = kNoValue;
};

class BagMatcher : Patterns {
 public:
  explicit BagMatcher(const Sweep& sweep) : Patterns(sweep), sweep_(sweep) {}

  std::optional<Bags> match(ValueId sequence) {
    ValueId row = kNoValue;
    if (!is_while(sequence, outer_) || !integer(0)(outer_.start) || !is_empty(outer_.first_state) ||
        !op("SequenceInsert", {same(outer_.state), any(row)})(outer_.next_state))
      return std::nullopt;
    bags_.count = outer_.end;
    if (!(is_padded_bag(row) || is_plain_bag(row)) || !is_lookup(rows_)) return std::nullopt;
    const bool is_outside =
        std::ranges::all_of(std::array{rows_, bags_.bounds, bags_.count, bags_.last_end,
                                       bags_.measured, bags_.padding, bags_.table_rows},
                            [&](ValueId value) { return is_outer(value); });
    return is_outside ? std::optional(bags_) : std::nullopt;
  }

 private:
  bool is_outer(ValueId value) const {
    return sweep_.producer(value) != nullptr ? sweep_.is_visible(value)
                                             : std::ranges::count(body_inputs_, value) == 0;
  }

  bool is_empty(ValueId list) const {
    const std::optional<Value>& constant = sweep_.model().values[source(list)].constant;
    if (constant && constant->kind() == ValueKind::kSequence)
      return constant->sequence().items.empty();
    if (constant) return constant->kind() == ValueKind::kTensor && constant->tensor().size() == 0;
    const Node* shape = producer(list, "Shape");
    return producer(list, "SequenceEmpty") != nullptr ||
           (shape != nullptr && shape->integer("end", -1) == 0);
  }

  // Whether `result` is the last state of such a Loop.
  bool is_while(ValueId result, While& loop) {
    const Node* node = producer(result, "Loop");
    if (node == nullptr || node->inputs.size() != 4 || node->inputs[0] != kNoValue ||
        std::ranges::count(node->inputs, kNoValue) != 1)
      return false;
    const Graph& body = node->graph("body");
    if (body.inputs.size() != 4 || body.outputs.size() != 3) return false;
    body_inputs_.insert(body_inputs_.end(), body.inputs.begin(), body.inputs.end());
    const int state = node->outputs[0] == source(result) ? 0 : 1, counter = 1 - state;
    loop = {.start = node->inputs[2 + counter],
            .counter = body.inputs[2 + counter],
            .first_state = node->inputs[2 + state],
            .state = body.inputs[2 + state],
            .next_state = body.outputs[1 + state]};
    const Pattern next = op("Add", {same(loop.counter), integer(1)});
    if (!next(body.outputs[1 + counter]) || !op("Less", {next, any(loop.end)})(body.outputs[0]))
      return false;
    const std::optional<int64_t> start = sweep_.integer(loop.start), end = sweep_.integer(loop.end);
    return op("Less", {same(loop.start), same(loop.end)})(node->inputs[1]) ||
           (start && end && sweep_.integer(node->inputs[1]) == (*start < *end ? 1 : 0));
  }

  Pattern reduced(std::string_view mode, Pattern rows) {
    const std::string_view name = mode == "sum"    ? "ReduceSum"
                                  : mode == "mean" ? "ReduceMean"
                                                   : "ReduceMax";
    return [this, mode,
            reduce = op(name, {std::move(rows), integer(0)}, {{"keepdims", 1}})](ValueId value) {
      bags_.mode = mode;
      return reduce(value);
    };
  }

  bool is_plain_bag(ValueId row) {
    bags_ = {.count = bags_.count};
    const Pattern i = op("Reshape", {same(outer_.counter), integer(-1)});
    const auto after_i = [&](int64_t step) { return op("Add", {i, integer(step)}); };
    const Pattern start = op("Slice", {same(bags_.bounds), i, after_i(1)});
    const Pattern end = op("Slice", {same(bags_.bounds), after_i(1), after_i(2)});
    const Pattern has_none = op("Equal", {op("Slice", {any(bags_.bounds), i, after_i(1)}), end});

    const std::optional<int64_t> count = sweep_.integer(bags_.count);
    const Pattern last =
        count && *count > 0 ? integer(*count - 1) : op("Sub", {same(bags_.count), integer(1)});
    const Pattern is_last = op("Equal", {same(outer_.counter), last});
    const Pattern last_end =
        either(op("Shape", {any(bags_.measured)}, {{"start", 0}, {"end", 1}}), any(bags_.last_end));

    const Pattern bag = op("Slice", {same(rows_), start, end});
    const Pattern first_bag = op("Slice", {any(rows_), start, end});
    const Pattern sum = reduced("sum", first_bag);
    const Pattern max =
        reduced("max", branch(is_last, op("Slice", {any(rows_), start, last_end}), bag));
    ValueId length = kNoValue;
    const Pattern last_mean =
        branch(op("Greater", {any(length), integer(0)}),
               op("Div", {sum, op("Cast", {same(length)}, {{"to", 1}})}), reduced("sum", bag));
    const Pattern mean = [&](ValueId value) {
      return branch(is_last, last_mean, reduced("mean", bag))(value) &&
             op("Sub", {last_end, start})(length);
    };
    return branch(has_none, filled_with(0), either(sum, either(mean, max)))(row);
  }

  bool is_padded_bag(ValueId row) {
    ValueId list = kNoValue;
    const Pattern bag = op("Gather", {any(rows_), same(list)}, {{"axis", 0}});
    const Pattern reduction =
        either(reduced("sum", bag), either(reduced("mean", bag), reduced("max", bag)));
    While inner;
    if (!branch(op("Equal", {op("Size", {any(list)}), integer(0)}), filled_with(0),
                reduction)(row) ||
        !is_while(list, inner) || !is_empty(inner.first_state))
      return false;

    const Pattern id = op("Gather", {same(listed_ids_), same(inner.counter)});
    const Pattern wrapped =
        branch(op("Less", {op("Gather", {any(listed_ids_), same(inner.counter)}), integer(0)}),
               op("Add", {id, any(bags_.table_rows)}), id);
    const Pattern appended =
        op("Concat", {same(inner.state), op("Reshape", {same(inner.counter), integer(-1)})});
    return op("Gather", {any(bags_.bounds), same(outer_.counter)})(inner.start) &&
           op("Gather",
              {same(bags_.bounds), op("Add", {same(outer_.counter), integer(1)})})(inner.end) &&
           branch(op("Not",
                     {op("Equal",
                         {either(wrapped, op("Gather", {any(listed_ids_), same(inner.counter)})),
                          any(bags_.padding)})}),
                  appended, same(inner.state))(inner.next_state);
  }

  bool is_lookup(ValueId rows) {
    if (const Node* cast = producer(rows, "Cast")) rows = cast->inputs[0];
    const Pattern lookup = op("Gather", {any(bags_.table), any(bags_.ids)}, {{"axis", 0}});
    ValueId weights = kNoValue;
    if (!lookup(rows) && !op("Mul", {lookup, any(weights)})(rows)) return false;
    if (bags_.padding != kNoValue && listed_ids_ != bags_.ids) return false;
    if (weights == kNoValue || filled_with(1)(weights)) return true;
    const Tensor* constant = sweep_.tensor(weights);
    ValueId list = kNoValue;
    bags_.weights = weights;
    return constant != nullptr ? constant->rank() == 2 && constant->extents()[1] == 1
                               : op("Unsqueeze", {any(list), integer(1)})(weights);
  }

  const Sweep& sweep_;
  Bags bags_;
  While outer_;
  ValueId rows_ = kNoValue;
  ValueId listed_ids_ = kNoValue;
  std::vector<ValueId> body_inputs_;
};

// Leaves the padding out of the ids and weights, and moves the bounds to match.
void drop_padding(Bags& bags, Builder& add) {
  ValueId ids = bags.ids;
  if (bags.table_rows != kNoValue)
    ids = where(add, compare(add, "Less", ids, scalar(add, 0)),
                binary(add, "Add", ids, bags.table_rows), ids);
  const ValueId is_kept = add.add("Not", DType::kBool, {compare(add, "Equal", ids, bags.padding)});
  const ValueId kept =
      binary(add, "Squeeze", add.add("NonZero", DType::kInt64, {is_kept}), add.list({0}));
  const ValueId kept_before = binary(
      add, "CumSum", add.concat({add.list({0}), add.cast(is_kept, DType::kInt64)}), scalar(add, 0));
  bags.bounds = binary(add, "Gather", kept_before, bags.bounds);
  bags.ids = binary(add, "Gather", bags.ids, kept);
  if (bags.weights != kNoValue) bags.weights = binary(add, "Gather", bags.weights, kept);
}

// Where the bounds are only a list of offsets with the number of ids appended, that list.
ValueId plain_offsets(const Bags& bags, const Sweep& sweep) {
  const Patterns is(sweep);
  ValueId offsets = kNoValue;
  const Pattern id_count = is.op("Shape", {is.same(bags.ids)}, {{"start", 0}, {"end", 1}});
  const bool is_plain = is.op("Concat", {is.any(offsets), id_count})(bags.bounds) &&
                        is.op("Size", {is.same(offsets)})(bags.count);
  return is_plain ? offsets : kNoValue;
}

class BagWriter {
 public:
  BagWriter(Bags bags, const Node& origin, const Node& loop, Sweep& sweep)
      : bags_(std::move(bags)),
        origin_(origin),
        loop_(loop),
        sweep_(sweep),
        add_(sweep.builder(origin)) {}

  ValueId write() {
    if (bags_.weights != kNoValue) bags_.weights = add_.reshape(bags_.weights, add_.list({-1}));
    const bool is_padded = bags_.padding != kNoValue;
    if (is_padded) drop_padding(bags_, add_);
    if (const ValueId offsets = plain_offsets(bags_, sweep_);
        offsets != kNoValue && bags_.mode == "sum")
      return reduce({offsets});

    const ValueId count = add_.reshape(bags_.count, add_.list({1})), one = add_.list({1});
    const ValueId bounds = add_.cast(bags_.bounds, DType::kInt64);
    const auto part = [&](ValueId from, ValueId to) {
      return add_.add("Slice", DType::kInt64, {bounds, from, to});
    };
    const ValueId starts = part(add_.list({0}), count),
                  ends = part(one, binary(add_, "Add", count, one));
    if (bags_.measured != kNoValue) bags_.last_end = lengths(add_, bags_.measured, 0, 1);
    const ValueId stretched =
        bags_.last_end == kNoValue ? ends : add_.concat({part(one, count), bags_.last_end});

    if (bags_.mode == "max") {
      const ValueId y = reduce({starts, stretched, count});
      const ValueId has_none = compare(add_, is_padded ? "GreaterOrEqual" : "Equal", starts, ends);
      return where(add_, for_each_bag(has_none, y), real(add_, 0, add_.element(y)), y);
    }
    const ValueId y = reduce({starts, ends, count});
    if (stretched == ends) return y;
    // The factor is exactly 1, unless the last bound falls short of the ids.
    const auto length_to = [&](ValueId end) {
      return add_.cast(binary(add_, "Max", binary(add_, "Sub", end, starts), one), DType::kFloat32);
    };
    const ValueId factor =
        binary(add_, "Div", length_to(binary(add_, "Min", ends, stretched)), length_to(stretched));
    return binary(add_, "Mul", y, for_each_bag(add_.cast(factor, add_.element(y)), y));
  }

 private:
  ValueId reduce(const std::vector<ValueId>& bounds) {
    Node fused = origin_;
    add_sources(fused, loop_);
    for (const Node& inner : loop_.graph("body").nodes) add_sources(fused, inner);
    fused.name = loop_.name;
    fused.op = "EmbeddingBag";
    fused.domain = kInternalDomain;
    fused.opset = 1;
    fused.attributes = {{"mode", bags_.mode}};
    fused.inputs = {bags_.table, bags_.ids, bags_.weights};
    fused.inputs.insert(fused.inputs.end(), bounds.begin(), bounds.end());
    const ValueId y =
        add_value(sweep_.model(),
                  {.name = loop_.name + "/bags",
                   .type = {.kind = ValueKind::kTensor, .element = sweep_.element(bags_.table)}});
    fused.outputs = {y};
    sweep_.add(std::move(fused));
    return y;
  }

  // A list, shaped to broadcast along the first axis of `y`.
  ValueId for_each_bag(ValueId list, ValueId y) {
    const ValueId ones =
        binary(add_, "Expand", add_.list({1}), add_.shape_of(lengths(add_, y, 1, kToTheEnd)));
    return add_.reshape(list, add_.concat({add_.shape_of(list), ones}));
  }

  Bags bags_;
  const Node& origin_;
  const Node& loop_;
  Sweep& sweep_;
  Builder add_;
};

}  // namespace

bool fuse_bag_sequence(Node& node, Sweep& sweep) {
  // The sequence holds floats, so the result for any other table is the Cast that follows.
  const Patterns patterns(sweep);
  const Node* concat =
      is_op(node, "Cast") ? patterns.producer(node.inputs[0], "ConcatFromSequence") : &node;
  if (concat == nullptr || !is_op(*concat, "ConcatFromSequence") || concat->integer("axis") != 0 ||
      concat->flag("new_axis") || node.outputs[0] == kNoValue)
    return false;
  std::optional<Bags> bags = BagMatcher(sweep).match(concat->inputs[0]);
  const DType type = sweep.element(node.outputs[0]);
  if (!bags || sweep.element(bags->table) != type || !is_one_of(FloatTypes{}, type)) return false;
  const Node& loop = *patterns.producer(concat->inputs[0], "Loop");
  sweep.replace(node, node.outputs[0], BagWriter(std::move(*bags), node, loop, sweep).write());
  return true;
}

}  // namespace winnow
