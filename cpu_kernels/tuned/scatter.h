// For any type but strings.
#pragma once

#include "core/cpu_context.h"
#include "core/plans/indexing.h"

namespace winnow {

void copy_in_parallel(const Tensor& from, Tensor& to, CpuContext& context);

// Updates `data` in place. No two threads touch one row, and each row takes its updates in order.
void scatter_tuned(const ScatterPlan& plan, const Tensor& indices, const Tensor& updates,
                   Tensor& data, CpuContext& context);

}  // namespace winnow
