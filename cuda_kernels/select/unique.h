#pragma once

#include "core/plans/unique.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// Any output but `values` may be null.
struct UniqueRefs {
  DeviceRef x;
  DeviceRef values;
  DeviceRef first_positions;
  DeviceRef inverse;
  DeviceRef counts;
};

// Whether each slice is one element, of a type that fits a sort key.
bool fits_unique_kernels(const UniquePlan& plan);

// Sets `count`, a new count with the capacity of the input, to the number of distinct elements.
void launch_unique(const UniquePlan& plan, const UniqueRefs& refs, const Dim& count,
                   Recorder& recorder);

}  // namespace winnow
