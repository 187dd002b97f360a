// memset and memcpy as ordinary kernels, for any alignment and any size that the device knows.
#pragma once

#include "cuda_kernels/launch.h"

namespace winnow {

void launch_fill(DeviceRef to, uint8_t value, const Dim& bytes, Recorder& recorder);

// The two must not overlap.
void launch_copy(DeviceRef to, DeviceRef from, const Dim& bytes, Recorder& recorder);

}  // namespace winnow
