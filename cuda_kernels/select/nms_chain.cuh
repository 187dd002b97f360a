#pragma once

#include "cuda_kernels/select/nms.h"
#include "cuda_kernels/select/nms_lists.cuh"

namespace winnow::nms {

// NonMaxSuppression of a few long lists by the whole device, in two or three launches.
void launch_chain(const Problem& problem, const NmsBuffers& buffers, Recorder& recorder);

}  // namespace winnow::nms
