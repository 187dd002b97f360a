// The executor's own kernels, for sizes that only the device knows.
#pragma once

#include "cuda_kernels/launch.h"

namespace winnow {

// Writes each Dim's value as an integer of `element_bytes`.
void launch_write_sizes(const Shape& sizes, int element_bytes, DeviceRef out, Recorder& recorder);

// Copies only as many bytes as there turn out to be, and none once the run has a fault.
void launch_copy_prefix(const Dim& bytes, DeviceRef from, DeviceRef to, Recorder& recorder);

// Starts each launch of a caller's graph, which the host cannot clean up after.
Launch fault_reset_launch(DeviceRef run_state);

}  // namespace winnow
