#include "graph/authoring/recipes/sample_graph.h"

#include <cmath>

#include "core/plans/sample_inputs.h"
#include "graph/authoring/recipes/recipe.h"

namespace winnow::exprs {
namespace {

using enum SampleInput;

constexpr DType kFloat = DType::kFloat32;
constexpr DType kDouble = DType::kFloat64;
constexpr DType kIndex = DType::kInt64;

// ONNX Runtime 1.26's Min gets some integers beyond 32 bits wrong.
Expr lesser_mass(const Expr& a, const Expr& b) { return where(a < b, a, b); }

Expr fraction_of(const Expr& x) { return cast(where(x > 0, minimum(x, 1), 0), kDouble); }

Expr portion_of(const Expr& fraction, const Expr& mass) {
  return cast(fraction * cast(mass, kDouble), kIndex);
}

Expr mass_where(const Expr& is_counted, const Expr& weights) {
  return reduce("ReduceSum", where(is_counted, weights, 0), 1, true);
}

Expr weigh(const Expr& sorted, const Expr& temperature) {
  const Expr peak = maximum(slice(sorted, 1, 0, 1), kLowestFloat);
  const Expr exact = where(equal(sorted, peak), 0, (peak - sorted) * (kLog2OfE / temperature));
  const Expr halvings =
      where(exact < kMaxHalvings, exact, kMaxHalvings) + kHalvingsRounder - kHalvingsRounder;
  const Expr whole = apply("Floor", {halvings});

  // A table, since Pow need not be exact.
  std::vector<float> scales;
  for (int count = 0; count <= kMaxHalvings; ++count)
    scales.push_back(std::ldexp(1.0F, kWeightBits - count));
  const Expr scale = gather(Tensor::of({std::ssize(scales)}, scales), cast(whole, kIndex));
  return cast(halve(halvings - whole) * scale, kIndex);
}

// Few runtimes multiply unsigned integers, and the bits of a signed product are the same.
Expr shift_right(const Expr& z, int bits) {
  return cast(apply("BitShift", {cast(z, DType::kUint64), bits}, {{"direction", "RIGHT"}}), kIndex);
}

Expr mix(Expr z) {
  using namespace splitmix;
  const auto fold = [](const Expr& x, int bits) {
    return apply("BitwiseXor", {x, shift_right(x, bits)});
  };
  z = fold(z, kFirstShift) * static_cast<int64_t>(kFirstFactor);
  z = fold(z, kSecondShift) * static_cast<int64_t>(kSecondFactor);
  return fold(z, kLastShift);
}

Expr uniform_from(const Expr& seed, const Expr& offset) {
  using namespace splitmix;
  const Expr bits = mix(mix(seed) + (offset + 1) * static_cast<int64_t>(kGamma));
  return cast(shift_right(bits, kSpareBits), kDouble) * kUnit;
}

class Body {
 public:
  Body(GraphBuilder& graph, SampleInput end) {
    for (int at = 0; at < static_cast<int>(end); ++at) {
      const auto which = static_cast<SampleInput>(at);
      const int rank = which == kLogits         ? 3
                       : which == kLogprobCount ? 0
                       : which < kDenseBias     ? 1
                                                : 2;
      const DType type = which == kMask                     ? DType::kInt32
                         : kSampleInputs[at].holds_integers ? kIndex
                                                            : kFloat;
      const Expr given = graph.input(which == kBiasValues ? "bias_values" : kSampleInputs[at].name,
                                     type, std::vector<AxisLength>(rank, -1));
      // A call may pass other types.
      inputs_.push_back(
          apply("Cast", {which == kLogits ? gather(given, -1, 1) : given}, {{"to", type}}));
    }
    rows_ = length(logits(), 0);
    vocabulary_ = length(logits(), 1);
  }

  const Expr& input(SampleInput which) const { return inputs_[static_cast<int>(which)]; }
  const Expr& logits() const { return input(kLogits); }

  Expr adjusted_logits() const {
    const Expr biased = logits() + padded(input(kDenseBias), vocabulary_, 0.0) +
                        spread(kBiasTokens, input(kBiasValues), "none");
    const Expr counts = spread(kOutputTokens, 1.0, "add");
    const Expr repetition = column(input(kRepetitionPenalty));
    const Expr damped = where(counts + spread(kPromptTokens, 1.0, "add") > 0,
                              where(biased > 0, biased / repetition, biased * repetition), biased);
    const Expr penalised =
        where(counts > 0,
              damped - column(input(kFrequencyPenalty)) * counts - column(input(kPresencePenalty)),
              damped);
    return where(is_allowed(), penalised, -kInfinity);
  }

  Expr uniform() const {
    const Expr given = cast(input(kUniform), kDouble);
    return where(given < 0, uniform_from(input(kSeed), input(kOffset)), given);
  }

  // The tokens and their probabilities. `min_p` may be left out.
  Exprs draw(const Expr& scores, const Expr& uniform, const Expr& min_p) const {
    const Expr given = apply("Reshape", {input(kTopK), {-1}});
    const Expr k = where((given > 0) & (given < vocabulary_), given, vocabulary_);
    const Exprs best = greatest(scores, reduce("ReduceMax", list({k, 1}), 0));

    // With no temperature, a p of 0 keeps the best token alone.
    const Expr temperature = column(input(kTemperature)), is_random = temperature > 0;
    const Expr p = fraction_of(where(is_random, column(input(kTopP)), 0));
    const Expr weights = where(iota(length(best[0], 1)) < column(k),
                               weigh(best[0], where(is_random, temperature, 1)), 0);
    const Expr through = apply("CumSum", {weights, 1});
    const Expr before = through - weights, total = slice(through, 1, -1);
    Expr kept = mass_where((before < total - portion_of(1 - p, total)) | (before < 1), weights);
    if (min_p) {
      const Expr least = cast(fraction_of(column(min_p)) * double{kPeakWeight}, kIndex);
      kept = lesser_mass(kept, mass_where(weights >= least, weights));
    }

    const Expr goal = lesser_mass(portion_of(fraction_of(column(uniform)), kept) + 1, kept);
    const Expr pick = reduce("ReduceSum", cast(through < goal, kIndex), 1, true);
    const Expr share = cast(take_along_last(weights, pick), kDouble) / cast(kept, kDouble);
    return {squeeze(take_along_last(best[1], pick), 1), squeeze(cast(share, kFloat), 1)};
  }

  // Those of the drawn tokens; then the best tokens, and theirs.
  Exprs logprobs(const Expr& tokens) const {
    const Expr& count = input(kLogprobCount);
    const Expr all = apply("LogSoftmax", {logits()}, {{"axis", 1}});
    const Expr best = greatest(logits(), minimum(maximum(count, 0), vocabulary_))[1];
    const Expr drawn = squeeze(take_along_last(all, unsqueeze(tokens, 1)), 1);
    return {where(count < 0, 0, drawn), best, take_along_last(all, best)};
  }

 private:
  // An input that is declared a scalar may be fed a vector. Expand keeps true the shapes that a
  // runtime infers, and plans its memory by.
  Expr column(const Expr& control) const {
    return unsqueeze(filled({rows_}, control).with_shape({-1}), 1);
  }

  // Rows of exactly `width` elements.
  static Expr padded(const Expr& lists, const Expr& width, const Expr& value) {
    const Expr padding = GraphBuilder::of({lists}).constant(value, lists.type().element);
    return slice(concat({lists, filled({length(lists, 0), width}, padding)}, 1), 1, 0, width);
  }

  // Zeros, with values at the listed tokens. Padding goes to a spare column.
  Expr spread(SampleInput list, const Expr& values, const char* reduction) const {
    const Exprs shape = {rows_, length(input(list), 1)};
    const Expr tokens = filled(shape, input(list));
    const Expr places = where((tokens >= 0) & (tokens < vocabulary_), tokens, vocabulary_);
    const Expr scattered = apply(
        "ScatterElements", {filled({rows_, vocabulary_ + 1}, 0.0), places, filled(shape, values)},
        {{"axis", 1}, {"reduction", reduction}});
    return slice(scattered, 1, 0, vocabulary_);
  }

  Expr is_allowed() const {
    std::vector<int32_t> bits;
    for (int bit = 0; bit < kMaskWordBits; ++bit) bits.push_back(static_cast<int32_t>(1U << bit));
    const Expr tokens = iota(vocabulary_);
    const Expr words = padded(input(kMask), vocabulary_ / kMaskWordBits + 1, -1);
    return ~equal(
        apply("BitwiseAnd", {gather(words, tokens / kMaskWordBits, 1),
                             gather(Tensor::of({kMaskWordBits}, bits), tokens % kMaskWordBits)}),
        0);
  }

  Exprs inputs_;
  Expr rows_;
  Expr vocabulary_;
};

void add_outputs(GraphBuilder& graph, const Exprs& results) {
  for (std::size_t at = 0; at < results.size(); ++at) graph.output(kSampleOutputs[at], results[at]);
}

}  // namespace

void write_sample_body(GraphBuilder& graph) {
  const Body body(graph, static_cast<SampleInput>(kSampleOperands + 1));
  Exprs results = body.draw(body.adjusted_logits(), body.uniform(), body.input(kMinP));
  for (const Expr& each : body.logprobs(results[0])) results.push_back(each);
  add_outputs(graph, results);
}

void write_sample_top_p_body(GraphBuilder& graph) {
  const Body body(graph, kMinP);
  add_outputs(graph, body.draw(body.logits(), body.input(kUniform), {}));
}

}  // namespace winnow::exprs
