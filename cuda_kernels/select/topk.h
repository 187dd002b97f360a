#pragma once

#include "core/plans/topk.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// Exact, sorted, and with the lower index first among equals. The outputs' capacity is not 0.
// A K that proves negative or greater than the length is a fault, and the outputs are then zero.
void launch_topk(const TopKPlan& plan, DeviceRef x, DeviceRef values, DeviceRef indices,
                 Recorder& recorder);

}  // namespace winnow
