// Pooling over regions of interest, on float or double.
#pragma once

#include "core/cpu_context.h"
#include "core/plans/roi_align.h"

namespace winnow {

// Throws for the first region whose image is not in the batch.
void check_image_indices(const RoiAlignPlan& plan, std::span<const int64_t> images);

// `images` has been checked, and `y` is not empty.
void roi_align_reference(const RoiAlignPlan& plan, const Tensor& x, const Tensor& rois,
                         std::span<const int64_t> images, Tensor& y, CpuContext& context);

// Each row of `rois` is an image's index, then left, top, right and bottom.
void max_roi_pool(const Tensor& x, const Tensor& rois, float spatial_scale, Tensor& y);

}  // namespace winnow
