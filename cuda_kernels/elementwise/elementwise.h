#pragma once

#include <span>

#include "core/plans/elementwise.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// The most axes that a plan may have after merged_axes().
inline constexpr int kMaxBroadcastAxes = 8;

// One launch, or none for an empty result. `result` overlaps no operand.
void launch_elementwise(const ElementwisePlan& plan, std::span<const DeviceRef> operands,
                        DeviceRef result, Recorder& recorder);

}  // namespace winnow
