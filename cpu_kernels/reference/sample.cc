#include "cpu_kernels/reference/sample.h"

#include <algorithm>
#include <utility>

namespace winnow {
namespace {

using enum SampleInput;

// Calls `visit(token, position)` for each entry of a list that is not padding.
template <typename Visit>
void for_each_listed(const SampleRequest& request, SampleInput list, const Visit& visit) {
  const SampleValues tokens = request[list];
  for (int64_t at = 0; at < tokens.length; ++at)
    if (const int64_t token = tokens.integer(at); token >= 0 && token < request.plan.vocabulary())
      visit(token, at);
}

void adjust(const SampleRequest& request, std::span<float> logits, uint32_t* marks) {
  if (request.plan.has(kDenseBias))
    for (int token = 0; token < logits.size(); ++token)
      logits[token] += request[kDenseBias].real(token);
  adjust_listed_tokens(request, logits.data(), marks);
  if (request.plan.has(kMask))
    for (int token = 0; token < logits.size(); ++token)
      if ((request[kMask].words()[token / kMaskWordBits] >> token % kMaskWordBits & 1) == 0)
        logits[token] = kMinusInfinity;
}

void rank_all(std::span<const float> logits, std::span<uint64_t> entries) {
  for (int token = 0; token < logits.size(); ++token)
    entries[token] = entry_of(descending_key(logits[token]), token);
  std::ranges::sort(entries);
}

// The mass of the tokens that weigh at least `least`.
uint64_t mass_of(std::span<const uint64_t> entries, const Weigher& weigher, uint64_t least = 0) {
  uint64_t mass = 0;
  for (const uint64_t entry : entries)
    if (const uint64_t weight = weigher.weight(logit_of(entry)); weight >= least) mass += weight;
  return mass;
}

}  // namespace

RankedToken find_in_ranked(std::span<const uint64_t> entries, Tally before, const Tally& goal,
                           const Weigher& weigher) {
  for (auto entry = entries.begin();; ++entry) {
    before = before + Tally{1, weigher.weight(logit_of(*entry))};
    if (before.reaches(goal)) return {*entry, before.mass};
  }
}

Draw draw_from_ranked(const SampleRequest& request, std::span<const uint64_t> entries) {
  const Weigher weigher = request.weigher(entries[0] >> 32);
  const DrawGoals goals{.top_k = std::min(request.top_k(), static_cast<int>(entries.size())),
                        .top_p = request.real(kTopP),
                        .uniform = request.uniform(),
                        .likely = mass_of(entries, weigher, request.least_weight())};
  return draw_token(goals, weigher,
                    [&](const Tally& goal) { return find_in_ranked(entries, {}, goal, weigher); });
}

void adjust_listed_tokens(const SampleRequest& request, float* logits, uint32_t* marks) {
  // Of a token's several biases, the last counts.
  for_each_listed(request, kBiasTokens, [&](int64_t token, int64_t at) { marks[token] = at + 1; });
  for_each_listed(request, kBiasTokens, [&](int64_t token, int64_t) {
    if (const uint32_t mark = std::exchange(marks[token], 0))
      logits[token] += request[kBiasValues].real(mark - 1);
  });

  for_each_listed(request, kPromptTokens,
                  [&](int64_t token, int64_t) { marks[token] = Penalties::kInPrompt; });
  for_each_listed(request, kOutputTokens, [&](int64_t token, int64_t) { ++marks[token]; });
  const Penalties penalties = request.penalties();
  for (const SampleInput list : {kPromptTokens, kOutputTokens})
    for_each_listed(request, list, [&](int64_t token, int64_t) {
      logits[token] = penalties.apply(logits[token], std::exchange(marks[token], 0));
    });
}

void write_logprobs(const SampleRequest& request, std::span<const uint64_t> entries,
                    const Weigher& weigher, uint64_t total, const HostSampleResults& results) {
  const int64_t row = request.row, count = request.plan.top_logprobs;
  const double log_total = log_of_mass(total);
  results.logprobs[row] =
      weigher.log_probability(request[kLogits].real(results.tokens[row]), log_total);
  for (int rank = 0; rank < count; ++rank) {
    const uint64_t entry = entries[rank];
    results.top_tokens[row * count + rank] = token_of(entry);
    results.top_logprobs[row * count + rank] = weigher.log_probability(logit_of(entry), log_total);
  }
}

void sample_reference(const SamplePlan& plan, const SampleAddresses& inputs,
                      const HostSampleResults& results, CpuContext& context) {
  Scratch<float> logits(context, plan.vocabulary());
  Scratch<uint64_t> entries(context, plan.vocabulary());
  Scratch<uint32_t> marks(context, plan.vocabulary());
  std::ranges::fill(marks.span(), 0);
  for (int64_t row = 0; row < plan.rows; ++row) {
    const SampleRequest request{plan, inputs, row};
    const auto load = [&] {
      for (int token = 0; token < plan.vocabulary(); ++token)
        logits[token] = request[kLogits].real(token);
    };
    load();
    adjust(request, logits.span(), marks.data());
    rank_all(logits.span(), entries.span());
    const Draw draw = draw_from_ranked(request, entries.span());
    results.tokens[row] = draw.token;
    results.probabilities[row] = draw.probability;
    results.logprobs[row] = 0;
    if (plan.top_logprobs < 0) continue;

    load();
    rank_all(logits.span(), entries.span());
    const Weigher weigher(entries[0] >> 32, 1);
    write_logprobs(request, entries.span(), weigher, mass_of(entries.span(), weigher), results);
  }
}

}  // namespace winnow
