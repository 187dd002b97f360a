#pragma once

#include "core/cpu_context.h"
#include "core/plans/resize.h"

namespace winnow {

// What the nearest neighbour is outside the input, as a scalar of that type.
Tensor extrapolated_element(const ResizePlan& plan, DType type);

// One axis after another. The nearest mode takes any type, and the others any number.
Tensor resize(const ResizePlan& plan, const Tensor& x, CpuContext& context);

}  // namespace winnow
