#pragma once

#include "core/plans/group_norm.h"
#include "cuda_kernels/nn/pixels.h"

namespace winnow {

struct GroupStatisticsRefs {
  DeviceRef x;
  DeviceRef scale;
  DeviceRef bias;

  // For each channel of each image, in float or double: y = (x - mean) * factor + bias.
  DeviceRef means;
  DeviceRef factors;
  DeviceRef biases;
};

// Two launches, which read `x` once.
void launch_group_statistics(const GroupNormPlan& plan, DType type, const GroupStatisticsRefs& refs,
                             Recorder& recorder);

// One launch, on PixelTypes. The plan's batch is the capacity of `batch`.
void launch_lrn(const LrnPlan& plan, const Dim& batch, DType type, DeviceRef x, DeviceRef y,
                Recorder& recorder);

}  // namespace winnow
