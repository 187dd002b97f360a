#pragma once

#include "core/cpu_context.h"
#include "core/plans/indexing.h"

namespace winnow {

// For any type but strings.
void gather_tuned(const IndexPlan& plan, const Tensor& data, const Tensor& indices, Tensor& output,
                  CpuContext& context);

}  // namespace winnow
