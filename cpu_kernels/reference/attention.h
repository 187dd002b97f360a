#pragma once

#include "core/cpu_context.h"
#include "core/plans/attention.h"

namespace winnow {

struct AttentionArrays {
  const float* queries;
  const float* keys;
  const float* values;
  ScoreInputs<float> scores;
  float* y;
  float* shown;  // [rows, keys], if the plan shows scores.
};

// Throws unless each of `counts`, which may be null, is in [0, most].
void check_counts(const int64_t* counts, int64_t batch, int64_t most);

// A row that sees no key gives zeros.
void attention_reference(const AttentionPlan& plan, const AttentionArrays& arrays,
                         CpuContext& context);

void copy_cache(const CacheCopyPlan& plan, const void* from, const int64_t* kept, void* to,
                ThreadPool& threads);

void rotate_heads(const RotaryPlan& plan, const Tensor& x, const int64_t* positions,
                  const Tensor& cos, const Tensor& sin, Tensor& y, ThreadPool& threads);

}  // namespace winnow
