#pragma once

#include "core/cpu_context.h"
#include "core/plans/nms.h"

namespace winnow {

// As nms_reference, for no more boxes than kMaxSelectLength.
Tensor nms_tuned(const NmsPlan& plan, const float* boxes, const float* scores, CpuContext& context);

}  // namespace winnow
