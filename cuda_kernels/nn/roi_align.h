#pragma once

#include "core/plans/roi_align.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// One launch, which gives the CPU's bits. `type` is one of the four usual floats.
void launch_roi_align(const RoiAlignPlan& plan, DType type, DeviceRef x, DeviceRef rois,
                      DeviceRef image_indices, DeviceRef y, Recorder& recorder);

}  // namespace winnow
