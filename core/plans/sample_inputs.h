// What the sampler's recipe and its definition both know of each input.
#pragma once

#include "core/dispatch.h"
#include "core/plans/sample.h"

namespace winnow {

using SampleRealTypes = Types<float, Half, BFloat16>;

struct SampleInputInfo {
  const char* name;  // The recipe's parameter.
  bool holds_integers = false;
};

// In the order of SampleInput.
inline constexpr SampleInputInfo kSampleInputs[] = {
    {"logits"},
    {"uniform"},
    {"temperature"},
    {"k", true},
    {"p"},
    {"min_p"},
    {"seed", true},
    {"offset", true},
    {"repetition_penalty"},
    {"frequency_penalty"},
    {"presence_penalty"},
    {"logit_bias"},
    {"bias_tokens", true},
    {"logit_bias"},
    {"prompt_tokens", true},
    {"output_tokens", true},
    {"mask", true},
    {"logprobs", true},
};

// SampleTopP gives the first two.
inline constexpr const char* kSampleOutputs[] = {"tokens", "probabilities", "token_logprobs",
                                                 "top_tokens", "top_logprobs"};

}  // namespace winnow
