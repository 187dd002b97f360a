#pragma once

#include "core/cpu_context.h"
#include "core/plans/topk.h"

namespace winnow {

// The outputs are not empty, and rows are no longer than kMaxSelectLength.
void topk_tuned(const TopKPlan& plan, const Tensor& x, Tensor& values, Tensor& indices,
                CpuContext& context);

}  // namespace winnow
