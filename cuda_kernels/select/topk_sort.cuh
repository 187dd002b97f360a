#pragma once

#include "core/plans/topk.h"
#include "cuda_kernels/launch.h"
#include "cuda_kernels/select/topk_rows.cuh"

namespace winnow {

struct TopKBuffers {
  DeviceRef x;
  DeviceRef values;
  DeviceRef indices;
};

// TopK in the regime that sorts, in one or two launches. `Key` has 32 or 64 bits.
template <typename Key>
void launch_topk_sort(const TopKPlan& plan, const TopKProblem<Key>& problem,
                      const TopKBuffers& buffers, Recorder& recorder);

}  // namespace winnow
