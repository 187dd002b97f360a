#pragma once

#include "cuda_kernels/launch.h"

namespace winnow {

inline constexpr int kMaxNonZeroRank = 8;

// Sets `count`, a new count with the capacity of `x`, to the number of elements that are not zero,
// and writes their indices in order to `indices`, an int64 tensor of shape [rank, count].
void launch_nonzero(const DeviceTensor& x, const Dim& count, DeviceRef indices, Recorder& recorder);

}  // namespace winnow
