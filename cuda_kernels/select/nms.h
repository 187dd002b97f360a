#pragma once

#include "core/plans/nms.h"
#include "cuda_kernels/launch.h"

namespace winnow {

struct NmsBuffers {
  DeviceRef boxes;
  DeviceRef scores;
  DeviceRef score_threshold;  // If set, it stands in for the rule's value.
  DeviceRef selected;         // [count, 3].
};

// Sets `count`, a new count of capacity `plan.most_selected()`, which is not 0. It takes one to
// three launches, and scratch in proportion to the scores.
void launch_nms(const NmsPlan& plan, const NmsBuffers& buffers, const Dim& count,
                Recorder& recorder);

}  // namespace winnow
