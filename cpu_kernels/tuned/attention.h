#pragma once

#include "cpu_kernels/reference/attention.h"

namespace winnow {

// For a plan that shows no scores.
void attention_tuned(const AttentionPlan& plan, const AttentionArrays& arrays, CpuContext& context);

}  // namespace winnow
