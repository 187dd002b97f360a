// The `sample` recipe: its parameters, and the call of its function.
#include <algorithm>

#include "core/elements.h"
#include "core/plans/sample_inputs.h"
#include "graph/authoring/recipe_functions.h"
#include "graph/authoring/recipes/recipe.h"

namespace winnow::exprs {
namespace {

using enum SampleInput;

constexpr DType kFloat = DType::kFloat32;
constexpr DType kIndex = DType::kInt64;

const SampleInputInfo& info_of(SampleInput input) { return kSampleInputs[static_cast<int>(input)]; }

bool has(const Arguments& in, SampleInput input) { return in.has(info_of(input).name); }

void check_combination(const Arguments& in) {
  if (has(in, kSeed) && has(in, kUniform)) throw invalid("give either uniform or seed");
  const auto expect = [&](SampleInput given, bool is_there, const char* needed) {
    if (has(in, given) && !is_there) throw invalid("{} needs {}", info_of(given).name, needed);
  };
  expect(kOffset, has(in, kSeed), "seed");
  expect(kBiasTokens, has(in, kBiasValues), "logit_bias");
  expect(kRepetitionPenalty, has(in, kPromptTokens) || has(in, kOutputTokens),
         "prompt_tokens or output_tokens");
  for (const SampleInput penalty : {kFrequencyPenalty, kPresencePenalty})
    expect(penalty, has(in, kOutputTokens), "output_tokens");
}

void check_constants(const Arguments& in) {
  for (const SampleInput input :
       {kUniform, kTemperature, kTopK, kTopP, kMinP, kRepetitionPenalty}) {
    const char* name = info_of(input).name;
    const Tensor* constant = constant_of(in.named.at(name));
    if (constant == nullptr || !is_one_of(NumberTypes{}, constant->type())) continue;
    for (const double number : to_doubles(*constant)) {
      if (input == kRepetitionPenalty && !(number > 0))
        throw invalid("{} is {}, but must be above 0", name, number);
      if (!(number >= 0)) throw invalid("{} is {}, but must be at least 0", name, number);
    }
  }
}

// The argument in a type that the kernels read. One that has such a type costs no conversion.
Expr readable(const Arguments& in, SampleInput input, std::initializer_list<int> ranks) {
  const auto& [name, holds_integers] = info_of(input);
  const Expr given = in.tensor(name);
  const DType type = given.type().element;
  const std::initializer_list<int> checked = given.type().shape ? ranks : decltype(ranks){};
  if (!holds_integers)
    return in.as(is_one_of(SampleRealTypes{}, type) ? type : kFloat, name, checked);
  if (input != kMask && type != DType::kInt32) return in.indices(name, checked);
  if (input == kMask && type != DType::kUint32 && type != DType::kInt32 &&
      (constant_of(given) == nullptr || type != kIndex))
    throw invalid("mask must be words of int32, a bit for each token, but is {}",
                  to_string(given.type()));
  return cast(in.tensor(name, checked), DType::kInt32);
}

// What the function gets for an input, which is a neutral value where the recipe has no argument.
Expr operand(const Arguments& in, SampleInput input) {
  const DType type = input == kMask                  ? DType::kInt32
                     : info_of(input).holds_integers ? kIndex
                                                     : kFloat;
  GraphBuilder graph = in.graph;
  if (input == kLogprobCount)
    return graph.constant(has(in, input) ? in.integer("logprobs", 0) : -1);
  if (input < kDenseBias) {
    if (has(in, input)) return readable(in, input, {0, 1});
    // Seed 0 gives 0 at offset -1, which is where a negative `uniform` is to be clamped.
    if (input == kUniform || input == kOffset) return graph.constant(-1, type);
    return graph.constant(input == kRepetitionPenalty ? 1 : 0, type);
  }
  const SampleInput unused_bias = has(in, kBiasTokens) ? kDenseBias : kBiasValues;
  if (!has(in, input) || input == unused_bias) return graph.constant(Tensor(type, {1, 0}));
  const Expr lists = readable(in, input, {1, 2});
  return rank_of(lists) == 1 ? unsqueeze(lists, 0) : lists;
}

NamedExprs sample(Arguments& in) {
  check_combination(in);
  check_constants(in);
  Expr logits = in.tensor("logits", {2, 3});

  // SampleTopP serves where it can, since earlier opsets can express it.
  const bool is_whole =
      std::ranges::any_of(std::span(kSampleInputs).subspan(static_cast<int>(kMinP)),
                          [&](const SampleInputInfo& input) { return in.has(input.name); });
  const AxisLength batch = declared_shape(logits)[0];
  std::vector<ValueType> types = {tensor_type(kIndex, {batch}), tensor_type(kFloat, {batch})};
  const int64_t count = has(in, kLogprobCount) ? in.integer("logprobs", 0) : -1;
  if (is_whole) {
    const int64_t vocabulary = known_length(logits, -1);
    const int64_t top = count <= 0 ? 0 : vocabulary < 0 ? -1 : std::min(count, vocabulary);
    types.insert(types.end(),
                 {types[1], tensor_type(kIndex, {batch, top}), tensor_type(kFloat, {batch, top})});
  }
  if (!is_one_of(SampleRealTypes{}, logits.type().element)) logits = cast(logits, kFloat);
  Exprs inputs = {rank_of(logits) == 2 ? unsqueeze(logits, 1) : logits};
  while (inputs.size() < (is_whole ? std::size(kSampleInputs) : static_cast<int>(kMinP)))
    inputs.push_back(operand(in, static_cast<SampleInput>(inputs.size())));
  const Exprs results = call_recipe_function(is_whole ? "Sample" : "SampleTopP", inputs, types);

  NamedExprs named;
  const int given = count < 0 ? 2 : count == 0 ? 3 : 5;
  for (int at = 0; at < given; ++at) named.push_back({kSampleOutputs[at], results[at]});
  return named;
}

// A seed marks a server's sampler, in which every control is a request's own.
void adapt_to_seed(RecipeOutline& recipe, const std::set<std::string>& given) {
  if (!given.contains("seed")) return;
  for (Parameter& parameter : recipe.parameters) {
    if (parameter.name == "uniform") parameter.required = false;
    if (parameter.name == "offset") parameter.required = true;
    if (parameter.name == "k") parameter.default_expr = 0;
    if (parameter.name == "p" || parameter.name == "temperature")
      parameter.input_type = tensor_type(kFloat, {-1});
  }
}

}  // namespace

RecipeTable sample_recipes() {
  // With no shape, so that a run may give a scalar or a vector.
  const ValueType numbers{.kind = ValueKind::kTensor, .element = kFloat};
  const ValueType reals = tensor_type(kFloat, {-1}), integers = tensor_type(kIndex, {-1});
  const ValueType lists = tensor_type(kIndex, {-1, -1});
  return {{
      {"sample",
       "Draws a token for each row. A number may be one for all rows, or [batch]",
       {required("logits", "[batch, vocabulary], or [batch, positions, vocabulary] for the last"),
        required("uniform", "[batch] random numbers in [0, 1), unless there is a seed", reals),
        option("k", "How many tokens compete; 0, the default with a seed, for all", 50, integers),
        option("p", "Keeps the fewest whose probability reaches this", 1.0, numbers),
        option("temperature", "Divides the logits; 0 takes the best token", 1.0, numbers),
        option("min_p", "Drops tokens less likely than this times the best", {}, reals),
        option("seed", "Picks a stream of random numbers", {}, integers),
        option("offset", "The place in that stream, such as the tokens drawn so far", {}, integers),
        option("repetition_penalty", "Divides a seen token's logit, or multiplies a negative one",
               {}, reals),
        option("frequency_penalty", "Lowers a logit for each time that the output holds its token",
               {}, reals),
        option("presence_penalty", "Lowers it once if the output holds the token", {}, reals),
        option("prompt_tokens", "[batch, length], padded with -1", {}, lists),
        option("output_tokens", "[batch, length]: those drawn so far, padded with -1", {}, lists),
        option("logit_bias", "Added to the logits: [batch, vocabulary], or one for each bias token",
               {}, tensor_type(kFloat, {-1, -1})),
        option("bias_tokens", "[batch, length], padded with -1", {}, lists),
        option("mask", "[batch, vocabulary / 32] int32; a set bit allows its token", {},
               tensor_type(DType::kInt32, {-1, -1})),
        option("logprobs", "Gives the token's log-probability, and those of this many best")},
       adapt_to_seed},
      sample,
  }};
}

}  // namespace winnow::exprs
