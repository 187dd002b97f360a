#pragma once

#include "core/plans/embedding_bag.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// `weights` and `ends` may be null.
struct EmbeddingBagBuffers {
  DeviceRef table;
  DeviceRef ids;
  DeviceRef weights;
  DeviceRef starts;
  DeviceRef ends;
  DeviceRef y;
};

// One launch. The order of a sum depends only on the plan's capacities, so it repeats to the bit.
void launch_embedding_bag(const EmbeddingBagPlan& plan, const EmbeddingBagBuffers& buffers,
                          Recorder& recorder);

}  // namespace winnow
