#pragma once

#include "core/cpu_context.h"
#include "core/plans/images.h"

namespace winnow {

// Whether the kernel below takes it, and would not spend its time on padding or between places.
bool suits_max_pool_tuned(const PoolPlan& plan, DType type);

// It gives the reference's bits.
void max_pool_tuned(const PoolPlan& plan, const Tensor& x, Tensor& y, CpuContext& context);

}  // namespace winnow
