// Pooling over regions of interest, on float or double.
#pragma once

#include "core/cpu_context.h"
#include "core/plans/roi_align.h"

namespace winnow {

void roi_align(const RoiAlignPlan& plan, const Tensor& x, const Tensor& rois,
               const Tensor& image_indices, Tensor& y, CpuContext& context);

// Each row of `rois` is an image's index, then left, top, right and bottom.
void max_roi_pool(const Tensor& x, const Tensor& rois, float spatial_scale, Tensor& y);

}  // namespace winnow
