// Ops that read images between their pixels, on PixelTypes.
#pragma once

#include "cuda_kernels/nn/pixels.h"

namespace winnow {

// One launch. The plan's batch is the capacity of `batch`. The grid may have another of those types
// than the image.
void launch_grid_sample(const GridSamplePlan& plan, const Dim& batch, const DeviceTensor& x,
                        const DeviceTensor& grid, DeviceRef y, Recorder& recorder);

struct DeformationRefs {
  int64_t groups;
  DeviceRef offsets;  // [batch, groups, kernel elements, spatial axes, places]
  DeviceRef mask;     // [batch, groups, kernel elements, places], or absent.
};

// One launch, which fills `columns`, of shape [batch, channels, kernel elements, places], with what
// a deformable convolution multiplies by its weights.
void launch_deformed_columns(const ConvPlan& plan, const DeviceTensor& x,
                             const DeformationRefs& deformation, DeviceRef columns,
                             Recorder& recorder);

// Those columns as that launch sees them: an image for each offset group.
inline Images deformed_columns(const ConvPlan& plan, int64_t groups) {
  const int64_t positions = plan.kernel_size * plan.y.positions;
  return {plan.x.batch * groups, plan.x.channels / groups, {positions}, positions, false};
}

}  // namespace winnow
