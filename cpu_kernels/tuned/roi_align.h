#pragma once

#include "core/cpu_context.h"
#include "core/plans/roi_align.h"

namespace winnow {

// As roi_align_reference, with its bits. It takes averages of floats, and hands the rest to that.
void roi_align_tuned(const RoiAlignPlan& plan, const Tensor& x, const Tensor& rois,
                     std::span<const int64_t> images, Tensor& y, CpuContext& context);

}  // namespace winnow
