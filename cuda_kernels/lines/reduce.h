#pragma once

#include "core/plans/reduce.h"
#include "cuda_kernels/lines/line_layout.h"

namespace winnow {

// The layout that launch_reduce uses. With whole rows, its work is reduce_line's.
LineLayout reduce_layout(const ReducePlan& plan, const Recorder& recorder);

// One launch, which gives the same bits in every run.
void launch_reduce(const ReducePlan& plan, DeviceRef x, DeviceRef y, Recorder& recorder);

}  // namespace winnow
