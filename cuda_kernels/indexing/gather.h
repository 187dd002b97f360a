#pragma once

#include "core/plans/indexing.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// The most positions, and the most indexed axes, that a plan may have on the GPU.
inline constexpr int kMaxIndexAxes = 8;

inline bool fits_index_kernels(const IndexPlan& plan) {
  return plan.positions.size() <= kMaxIndexAxes && plan.indexed.size() <= kMaxIndexAxes;
}

// One launch. An index that is out of range is recorded, and gives a row of zeros.
void launch_gather(const IndexPlan& plan, DeviceRef data, DeviceRef indices, DeviceRef output,
                   Recorder& recorder);

}  // namespace winnow
