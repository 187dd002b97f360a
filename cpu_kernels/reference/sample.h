#pragma once

#include "core/cpu_context.h"
#include "core/plans/sample.h"

namespace winnow {

struct HostSampleResults {
  int64_t* tokens;
  float* probabilities;
  float* logprobs;
  int64_t* top_tokens;
  float* top_logprobs;
};

void sample_reference(const SamplePlan& plan, const SampleAddresses& inputs,
                      const HostSampleResults& results, CpuContext& context);

// Adds the sparse bias to a row and then applies the penalties. `marks` has a word for each token,
// and is all zero before and after.
void adjust_listed_tokens(const SampleRequest& request, float* logits, uint32_t* marks);

// The rest take the entries of some tokens in order of rank: for the last two, enough of the best.

// The one with which `before` and they reach the goal.
RankedToken find_in_ranked(std::span<const uint64_t> entries, Tally before, const Tally& goal,
                           const Weigher& weigher);

Draw draw_from_ranked(const SampleRequest& request, std::span<const uint64_t> entries);

// Once the row's token is drawn. `total` is the mass of all its logits.
void write_logprobs(const SampleRequest& request, std::span<const uint64_t> entries,
                    const Weigher& weigher, uint64_t total, const HostSampleResults& results);

}  // namespace winnow
