// Conv and ConvTranspose, as ONNX has them and as passes rewrite them, for both devices.
//
// A rewritten node gives activation(x * weights + bias + residual) with the channel axis last. Its
// input has that layout too, unless `channels_first_input` is set. So have its weights, if
// `channels_last_weights` is set.
#pragma once

#include "backend/ops/op.h"
#include "core/plans/images.h"
#include "core/plans/strided_view.h"

namespace winnow {

enum ConvInput : uint8_t { kConvImages, kConvWeights, kConvBias, kConvResidual };

inline bool is_transposed_conv(const Node& node) { return node.op == "ConvTranspose"; }

// A batch that only the device knows counts as its capacity.
ConvPlan plan_conv_node(const OpCall& call);

// A dense tensor, seen with its second axis last, or with its last axis second.
StridedView to_channels_last(const Shape& shape);
StridedView to_channels_first(const Shape& shape);

void conv_cuda(CudaCall& call);

}  // namespace winnow
