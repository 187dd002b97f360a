#pragma once

#include "core/cpu_context.h"
#include "core/plans/scan.h"

namespace winnow {

// The order of additions depends on the plan alone, not on the threads or the instruction set.
void cumsum_tuned(const ScanPlan& plan, const Tensor& x, Tensor& y, CpuContext& context);

}  // namespace winnow
