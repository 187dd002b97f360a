#pragma once

#include "core/cpu_context.h"

namespace winnow {

// As nonzero_reference, which it calls for a scalar and for the rarer element types.
Tensor nonzero_tuned(const Tensor& x, CpuContext& context);

}  // namespace winnow
