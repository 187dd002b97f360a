#pragma once

#include "core/cpu_context.h"
#include "core/plans/reduce.h"

namespace winnow {

// Float lines that are not empty, except for products, and for the last position of an extreme.
bool has_tuned_reduce(const ReducePlan& plan);

void reduce_tuned(const ReducePlan& plan, const Tensor& x, Tensor& y, CpuContext& context);

}  // namespace winnow
