#pragma once

#include "core/plans/scan.h"
#include "cuda_kernels/lines/line_layout.h"

namespace winnow {

// The layout that launch_cumsum uses. With whole rows, its work is cumsum_line's.
LineLayout cumsum_layout(const ScanPlan& plan, const Recorder& recorder);

// Gives the same bits in every run, on every card, at any alignment.
void launch_cumsum(const ScanPlan& plan, DeviceRef x, DeviceRef y, Recorder& recorder);

}  // namespace winnow
