#pragma once

#include "core/plans/topk_merge.h"
#include "cuda_kernels/launch.h"

namespace winnow {

struct DeviceTopKList {
  DeviceRef values;
  DeviceRef indices;
};

// One launch.
void launch_topk_merge(const TopKMergePlan& plan, DeviceTopKList earlier, DeviceTopKList later,
                       DeviceTopKList joined, Recorder& recorder);

}  // namespace winnow
