#pragma once

#include "core/cpu_context.h"
#include "core/plans/nms.h"

namespace winnow {

// Gives a row of (batch, class, box) for each box that is kept.
Tensor nms_reference(const NmsPlan& plan, const float* boxes, const float* scores,
                     CpuContext& context);

}  // namespace winnow
