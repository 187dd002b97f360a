// Conv on floats with their channels last. Each result sums its terms in an order that only the
// weights' shape decides.
#pragma once

#include "core/cpu_context.h"
#include "core/plans/images.h"

namespace winnow {

// The extents of the float tensor that pack_filters fills.
Extents packed_filter_extents(const ConvPlan& plan);

// `weights` are as ONNX has them, and not empty.
void pack_filters(const ConvPlan& plan, const Tensor& weights, Tensor& packed, ThreadPool& threads);

// `inputs.weights` are packed. Neither `inputs.x` nor `y` is empty, and `y` may hold 16-bit floats,
// or be the residual.
void conv_floats(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y, CpuContext& context);

}  // namespace winnow
