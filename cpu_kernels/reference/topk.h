#pragma once

#include "core/cpu_context.h"
#include "core/plans/topk.h"

namespace winnow {

void topk_reference(const TopKPlan& plan, const Tensor& x, Tensor& values, Tensor& indices,
                    CpuContext& context);

}  // namespace winnow
