#include "graph/load/attention.h"

#include <cmath>
#include <limits>

#include "core/errors.h"
#include "graph/load/formulas.h"

namespace winnow {
namespace {

using namespace formulas;

enum Input : uint8_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kKeyCounts };
enum Output : uint8_t { kResult, kPresentKeys, kPresentValues, kScores };

// The values of qk_matmul_output_mode.
enum Stage : uint8_t { kProduct, kCapped, kMasked, kShares };

constexpr int64_t kUnbounded = -1;  // For a side of the window.
constexpr double kHidden = -std::numeric_limits<double>::infinity();

// Heads are [batch, heads, sequence, size], and scores [batch, query heads, queries, keys].
class Attention {
 public:
  Attention(const Node& node, Builder& add)
      : node_(node), add_(add), type_(add.element(node.inputs[kQueries])) {
    if (type_ == DType::kUndefined || add.element(node.inputs[kValues]) == DType::kUndefined)
      throw error<InvalidModel>("its function body depends on input types, which are unknown");
    if (has(kPastKeys) != has(kPastValues))
      throw error<InvalidModel>("past_key and past_value must be given together");
    if (node.has("q_num_heads") != node.has("kv_num_heads"))
      throw error<InvalidModel>("q_num_heads and kv_num_heads must be given together");
    if (const int64_t mode = stage(); mode < kProduct || mode > kShares)
      throw error<InvalidModel>("qk_matmul_output_mode {} is not 0 to 3", mode);
    for (const char* side : {"left_window_size", "right_window_size"})
      if (node.integer(side) < kUnbounded)
        throw error<InvalidModel>("{} must be at least -1, not {}", side, node.integer(side));
  }

  void expand() {
    const ValueId queries = heads(kQueries, "q_num_heads");
    const ValueId keys = with_past(kKeys, kPastKeys, kPresentKeys);
    const ValueId values = with_past(kValues, kPastValues, kPresentValues);

    ValueId scores = shown(kProduct, scaled_product(queries, keys));
    if (const float cap = node_.real("softcap", 0); cap > 0) {
      const ValueId bound = real(add_, cap, type_);
      const ValueId squashed = add_.add("Tanh", type_, {binary(add_, "Div", scores, bound)});
      scores = binary(add_, "Mul", squashed, bound);
    }
    scores = shown(kMasked, masked(shown(kCapped, scores), queries, keys));
    const ValueId shares = add_.cast(shown(kShares, softmax(scores)), add_.element(values));
    give(kResult, like_queries(add_.cast(grouped_product(shares, values), type_)));
  }

 private:
  bool has(Input input) const { return input_at(node_, input) != kNoValue; }
  int64_t stage() const { return node_.integer("qk_matmul_output_mode", kProduct); }
  int64_t reach_back() const { return node_.integer("left_window_size"); }
  int64_t reach_ahead() const {
    return node_.flag("is_causal") ? 0 : node_.integer("right_window_size");
  }
  ValueId length(ValueId x, int64_t axis) { return lengths(add_, x, axis, axis + 1); }

  void give(Output output, ValueId value) {
    if (output < node_.outputs.size() && node_.outputs[output] != kNoValue)
      add_.define(node_.outputs[output], "Identity", {value});
  }

  ValueId shown(Stage at, ValueId scores) {
    if (stage() == at) give(kScores, scores);
    return scores;
  }

  ValueId transposed(ValueId x, Extents order) {
    return add_.add("Transpose", add_.element(x), {x}, {{"perm", std::move(order)}});
  }

  // With a number of heads the input may have either rank, and only a run tells which.
  ValueId heads(Input input, std::string_view count) {
    const ValueId x = node_.inputs[input];
    if (!node_.has(count)) return x;
    const ValueId split = with_heads_on_either_side(add_, x, node_.integer(count));
    const ValueId all = binary(add_, "Mul", length(split, 1), length(split, 3));
    return add_.reshape(transposed(split, {0, 1, 3, 2, 4}),
                        add_.concat({length(split, 0), all, length(split, 2), length(split, 4)}));
  }

  // Undoes heads().
  ValueId like_queries(ValueId y) {
    if (!node_.has("q_num_heads")) return y;
    const ValueId queries = node_.inputs[kQueries];
    const ValueId split = with_heads_on_either_side(add_, queries, node_.integer("q_num_heads"));
    const ValueId inner = length(split, 3);
    const ValueId parted =
        add_.reshape(y, add_.concat({lengths(add_, split, 0, 2), inner, lengths(add_, y, 2, 4)}));
    return add_.reshape(
        transposed(parted, {0, 1, 3, 2, 4}),
        add_.concat({lengths(add_, queries, 0, -1), binary(add_, "Mul", inner, length(y, 3))}));
  }

  ValueId with_past(Input input, Input past, Output present) {
    ValueId all = heads(input, "kv_num_heads");
    if (has(past)) all = add_.concat({node_.inputs[past], all}, 2);
    give(present, all);
    return all;
  }

  // The query heads that share a head of `b` become more rows of one product, so `b` is not copied.
  ValueId grouped_product(ValueId a, ValueId b) {
    const ValueId groups = length(b, 1);
    const ValueId rows =
        binary(add_, "Mul", binary(add_, "Div", length(a, 1), groups), length(a, 2));
    const ValueId grouped =
        add_.reshape(a, add_.concat({length(a, 0), groups, rows, length(a, 3)}));
    return add_.reshape(binary(add_, "MatMul", grouped, b),
                        add_.concat({lengths(add_, a, 0, 3), length(b, 3)}));
  }

  // Each operand takes the root of the scale, so that 16-bit products do not overflow.
  ValueId scaled_product(ValueId queries, ValueId keys) {
    const auto root = [&](ValueId x) { return add_.add("Sqrt", DType::kFloat64, {x}); };
    const float given = node_.real("scale", 1);
    const ValueId scale = node_.has("scale")
                              ? real(add_, std::abs(given), DType::kFloat64)
                              : add_.add("Reciprocal", DType::kFloat64,
                                         {root(add_.cast(length(queries, 3), DType::kFloat64))});
    const ValueId factor = add_.cast(root(scale), type_);
    return grouped_product(
        binary(add_, "Mul", queries, given < 0 ? add_.add("Neg", type_, {factor}) : factor),
        binary(add_, "Mul", transposed(keys, {0, 1, 3, 2}), factor));
  }

  // A mask that is too short hides the keys past its end. Before opset 24, one column broadcasts.
  ValueId padded_mask(ValueId mask, ValueId keys, ValueId filler) {
    constexpr int kFirstWithShortMasks = 24;
    const ValueId given = lengths(add_, mask, -1, kToTheEnd), zero = add_.list({0});
    ValueId missing = binary(add_, "Max", binary(add_, "Sub", length(keys, 2), given), zero);
    if (node_.opset < kFirstWithShortMasks)
      missing = where(add_, compare(add_, "Equal", given, add_.list({1})), zero, missing);
    return add_.add("Pad", add_.element(mask),
                    {mask, add_.concat({zero, missing}), filler, add_.list({-1})});
  }

  ValueId masked(ValueId scores, ValueId queries, ValueId keys) {
    const ValueId hidden = real(add_, kHidden, type_);
    const auto keep = [&](ValueId is_seen) { scores = where(add_, is_seen, scores, hidden); };
    if (has(kMask) && add_.element(node_.inputs[kMask]) == DType::kBool) {
      keep(padded_mask(node_.inputs[kMask], keys, kNoValue));
    } else if (has(kMask)) {
      scores = binary(add_, "Add", scores,
                      padded_mask(add_.cast(node_.inputs[kMask], type_), keys, hidden));
    }

    const ValueId key = positions(add_, keys, 2);
    const ValueId counts = has(kKeyCounts)
                               ? add_.reshape(node_.inputs[kKeyCounts], add_.list({-1, 1, 1, 1}))
                               : kNoValue;
    if (counts != kNoValue) keep(compare(add_, "Less", key, counts));
    if (reach_back() == kUnbounded && reach_ahead() == kUnbounded) return scores;

    // The queries follow the past, or are the last of the valid keys.
    ValueId query = binary(add_, "Unsqueeze", positions(add_, queries, 2), add_.list({1}));
    if (has(kPastKeys)) {
      query = binary(add_, "Add", query, length(node_.inputs[kPastKeys], 2));
    } else if (counts != kNoValue) {
      query = binary(add_, "Add", query, binary(add_, "Sub", counts, length(queries, 2)));
    }
    const auto keep_within = [&](int64_t reach, ValueId later, ValueId earlier) {
      if (reach == 0) keep(compare(add_, "LessOrEqual", later, earlier));
      if (reach > 0)
        keep(
            compare(add_, "LessOrEqual", binary(add_, "Sub", later, earlier), scalar(add_, reach)));
    };
    keep_within(reach_ahead(), key, query);
    keep_within(reach_back(), query, key);
    return scores;
  }

  ValueId softmax(ValueId scores) {
    const DType precision =
        dtype_from_code(node_.integer("softmax_precision", static_cast<int64_t>(type_)));
    scores = add_.cast(scores, precision);
    const bool may_hide_all = has(kMask) || has(kKeyCounts) || reach_back() != kUnbounded;
    return add_.cast(
        may_hide_all ? softmax_or_zeros(add_, scores) : add_.add("Softmax", precision, {scores}),
        type_);
  }

  const Node& node_;
  Builder& add_;
  DType type_;
};

}  // namespace

ValueId softmax_or_zeros(Builder& add, ValueId scores) {
  const DType type = add.element(scores);
  const ValueId peak = binary(add, "ReduceMax", scores, add.list({-1}));
  const ValueId sees_none = compare(add, "Equal", peak, real(add, kHidden, type));
  return where(add, sees_none, real(add, 0, type), add.add("Softmax", type, {scores}));
}

void expand_attention(const Node& node, Builder& add) { Attention(node, add).expand(); }

}  // namespace winnow
