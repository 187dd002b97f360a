// What the sampler's kernels compute for a row of logits. Shared with kernels.
#pragma once

#include "core/plans/sample_draw.h"

namespace winnow {

// The inputs of the ONNX function Sample, in order. SampleTopP ends before kMinP.
enum class SampleInput : uint8_t {
  kLogits,  // [batch, positions, vocabulary], of which the last position counts.

  // One number, or one for each row.
  kUniform,  // Where it is negative, the seed and the offset give the number.
  kTemperature,
  kTopK,
  kTopP,
  kMinP,
  kSeed,
  kOffset,
  kRepetitionPenalty,
  kFrequencyPenalty,
  kPresencePenalty,

  // [1 or batch, length]. A length of 0 turns one off.
  kDenseBias,
  kBiasTokens,
  kBiasValues,
  kPromptTokens,
  kOutputTokens,
  kMask,

  kLogprobCount  // A scalar that the host reads. A negative one asks for no log-probabilities.
};

// Those that kernels read.
inline constexpr int kSampleOperands = static_cast<int>(SampleInput::kLogprobCount);

// With more tokens, the sum of their weights could overflow.
inline constexpr int64_t kMaxVocabulary = int64_t{1} << (62 - kWeightBits);

inline constexpr int kMaskWordBits = 32;

// One row of an input.
struct SampleValues {
  const void* data;
  int length;
  DType type;

  // Calls `visit` with a pointer to the row's floats, of their own type.
  template <typename Visit>
  WINNOW_HOST_DEVICE auto visit_reals(const Visit& visit) const {
    if (type == DType::kFloat32) return visit(static_cast<const float*>(data));
    if (type == DType::kFloat16) return visit(static_cast<const Half*>(data));
    return visit(static_cast<const BFloat16*>(data));
  }

  WINNOW_HOST_DEVICE float real(int64_t at) const {
    return visit_reals([at](const auto* values) { return float(values[at]); });
  }

  WINNOW_HOST_DEVICE int64_t integer(int64_t at) const {
    return type == DType::kInt32 ? static_cast<const int32_t*>(data)[at]
                                 : static_cast<const int64_t*>(data)[at];
  }

  WINNOW_HOST_DEVICE const uint32_t* words() const { return static_cast<const uint32_t*>(data); }
};

// Row r of an input is `length` elements, from element first + r * stride on.
struct SampleOperand {
  int64_t first = 0;
  int64_t stride = 0;
  int64_t length = 0;
  DType type = DType::kUndefined;  // Float, float16 or bfloat16; or else int32 or int64.
  uint8_t element_bytes = 0;
  uint8_t padding[6] = {};  // Zeroed, so that equal arguments have equal bytes.

  WINNOW_HOST_DEVICE SampleValues row(const void* data, int64_t index) const {
    const int64_t offset = (first + index * stride) * element_bytes;
    return {static_cast<const char*>(data) + offset, static_cast<int>(length), type};
  }
};

struct SamplePlan {
  int64_t rows;
  int64_t top_logprobs;  // At most the vocabulary. Negative for no log-probabilities at all.
  SampleOperand operands[kSampleOperands];

  WINNOW_HOST_DEVICE const SampleOperand& operator[](SampleInput input) const {
    return operands[static_cast<int>(input)];
  }

  WINNOW_HOST_DEVICE int vocabulary() const {
    return static_cast<int>((*this)[SampleInput::kLogits].length);
  }

  WINNOW_HOST_DEVICE bool has(SampleInput input) const { return (*this)[input].length > 0; }

  WINNOW_HOST_DEVICE bool penalises() const {
    return has(SampleInput::kPromptTokens) || has(SampleInput::kOutputTokens);
  }

  // Whether tokens are ranked by anything but their logits.
  WINNOW_HOST_DEVICE bool adjusts() const {
    return has(SampleInput::kDenseBias) || has(SampleInput::kBiasTokens) || penalises() ||
           has(SampleInput::kMask);
  }
};

struct SampleAddresses {
  const void* of[kSampleOperands];
};

struct Penalties {
  // A token's history is one word: this bit, and below it how often the output holds the token.
  static constexpr uint32_t kInPrompt = uint32_t{1} << 31;

  float repetition;
  float frequency;
  float presence;

  WINNOW_HOST_DEVICE float apply(float logit, uint32_t history) const {
    if (history != 0) logit = logit > 0 ? logit / repetition : logit * repetition;
    const uint32_t count = history & ~kInPrompt;
    return count > 0 ? logit - frequency * float(count) - presence : logit;
  }
};

// One row of all the inputs.
struct SampleRequest {
  using enum SampleInput;

  const SamplePlan& plan;
  const SampleAddresses& addresses;
  int64_t row;

  WINNOW_HOST_DEVICE SampleValues operator[](SampleInput input) const {
    return plan[input].row(addresses.of[static_cast<int>(input)], row);
  }

  WINNOW_HOST_DEVICE float real(SampleInput input) const {
    return plan.has(input) ? (*this)[input].real(0) : 0;
  }

  WINNOW_HOST_DEVICE int64_t integer(SampleInput input) const {
    return plan.has(input) ? (*this)[input].integer(0) : 0;
  }

  WINNOW_HOST_DEVICE Penalties penalties() const {
    return {real(kRepetitionPenalty), real(kFrequencyPenalty), real(kPresencePenalty)};
  }

  // `peak` is the key of the row's best token.
  WINNOW_HOST_DEVICE Weigher weigher(uint32_t peak) const {
    const float temperature = real(kTemperature);
    return {peak, temperature > 0 ? temperature : 1};
  }

  // How many of the best tokens compete.
  WINNOW_HOST_DEVICE int top_k() const {
    if (!(real(kTemperature) > 0)) return 1;
    const int64_t k = integer(kTopK);
    return k > 0 && k < plan.vocabulary() ? static_cast<int>(k) : plan.vocabulary();
  }

  // Min-p keeps the tokens that weigh at least this.
  WINNOW_HOST_DEVICE uint64_t least_weight() const { return portion(real(kMinP), kPeakWeight); }

  // Lighter tokens have no bearing on the draw. Top-p needs the mass of those that min-p drops.
  WINNOW_HOST_DEVICE uint64_t least_relevant_weight() const {
    return real(kTopP) >= 1 && least_weight() > 0 ? least_weight() : 1;
  }

  WINNOW_HOST_DEVICE double uniform() const {
    const float given = real(kUniform);
    return given < 0 && plan.has(kSeed) ? seeded_uniform(integer(kSeed), integer(kOffset)) : given;
  }
};

}  // namespace winnow
