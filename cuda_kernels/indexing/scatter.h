#pragma once

#include "core/plans/indexing.h"
#include "cuda_kernels/launch.h"

namespace winnow {

struct ScatterBuffers {
  DeviceRef data;
  DeviceRef indices;  // For a cache update, null where every write starts at 0.
  DeviceRef updates;
  DeviceRef output;  // May be `data` itself, and then only the updates move.

  // For an update in place of memory that outlasts the run: nothing is written if any index is
  // bad, or if an earlier launch has recorded a fault.
  bool all_or_nothing = false;

  bool in_place() const { return data == output; }
};

// Whether launch_scatter takes the plan. It needs 32 bits to number the updates.
bool fits_scatter_kernels(const ScatterPlan& plan);

// Gives the bits of a serial loop over the updates. One that has a bad index is recorded and
// skipped.
void launch_scatter(const ScatterPlan& plan, const ScatterBuffers& buffers, Recorder& recorder);

// One launch, the copy of the cache included.
void launch_cache_update(const CacheUpdatePlan& plan, const ScatterBuffers& buffers,
                         Recorder& recorder);

}  // namespace winnow
