#pragma once

#include "core/plans/roi_align.h"
#include "cuda_kernels/nn/pixels.h"

namespace winnow {

// The results, at their capacity.
inline Images aligned_regions(const RoiAlignPlan& plan) {
  const Extents bins{plan.bins_down, plan.bins_across};
  return {plan.rois.capacity(), plan.channels, bins, element_count(bins), plan.channels_last != 0};
}

// One launch, which gives the CPU's bits. `type` is one of the four usual floats.
void launch_roi_align(const RoiAlignPlan& plan, DType type, DeviceRef x, DeviceRef rois,
                      DeviceRef image_indices, DeviceRef y, Recorder& recorder);

}  // namespace winnow
