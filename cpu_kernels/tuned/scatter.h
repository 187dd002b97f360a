// For any type but strings.
#pragma once

#include "core/cpu_context.h"
#include "core/plans/indexing.h"

namespace winnow {

// Copies data of which `updated` elements are about to be updated.
void copy_for_scatter(const Tensor& from, Tensor& to, int64_t updated, CpuContext& context);

// Updates `data` in place. No two threads touch one row, and each row takes its updates in order.
void scatter_tuned(const ScatterPlan& plan, const Tensor& indices, const Tensor& updates,
                   Tensor& data, CpuContext& context);

}  // namespace winnow
