#pragma once

#include "core/cpu_context.h"
#include "core/plans/resize.h"

namespace winnow {

// One axis after another. The nearest mode takes any type, and the others any number.
Tensor resize(const ResizePlan& plan, const Tensor& x, CpuContext& context);

}  // namespace winnow
