#pragma once

#include "core/plans/normalize.h"
#include "cuda_kernels/lines/line_layout.h"

namespace winnow {

// The layout that launch_softmax uses. With whole rows, its work is softmax_line's.
LineLayout softmax_layout(const SoftmaxPlan& plan, const Recorder& recorder);

// One launch, or two where a few long lines are split over blocks.
void launch_softmax(const SoftmaxPlan& plan, DeviceRef x, DeviceRef y, Recorder& recorder);

using LayerNormRefs = LayerNormOperands<DeviceRef>;

void launch_layer_norm(const LayerNormPlan& plan, bool is_rms, const LayerNormRefs& refs,
                       Recorder& recorder);

}  // namespace winnow
