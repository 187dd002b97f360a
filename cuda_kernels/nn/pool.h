#pragma once

#include "cuda_kernels/nn/pixels.h"

namespace winnow {

// One launch, on PixelTypes. The plan's batch is the capacity of `batch`. `indices` may be absent.
void launch_pool(const PoolPlan& plan, const Dim& batch, DType type, DeviceRef x, DeviceRef y,
                 DeviceRef indices, Recorder& recorder);

// Two launches. Of elements with one index, the last wins.
void launch_max_unpool(const Dim& elements, const Dim& results, int element_bytes, DeviceRef x,
                       DeviceRef indices, DeviceRef y, Recorder& recorder);

}  // namespace winnow
