// Shape rules of the ops that slide a window over images.
#pragma once

#include "backend/ops/op.h"
#include "core/plans/images.h"

namespace winnow {

Images make_images(int64_t batch, int64_t channels, Extents spatial, bool channels_last = false);

// Input 0, which has its channels last for an internal op, unless the node says otherwise.
Images input_images(const OpCall& call);

// A window of this size with the node's strides, dilations and pads, not yet laid over an image.
Window read_window(const Node& node, const Extents& kernel);

// The same, over an image, as auto_pad and ceil_mode say.
Window slide_window(const Node& node, const Extents& kernel, const Extents& spatial);

// The same, over the image in which it has these places: the output of a transposed convolution.
Window spread_window(const Node& node, const Extents& kernel, const Extents& places);

// One field of each axis, such as &WindowAxis::places.
Extents each_axis(const Window& window, int64_t WindowAxis::* field);

// `weights` and `bias` are the positions of those inputs.
ConvPlan plan_conv(const OpCall& call, int weights, int bias);
ConvPlan plan_conv_transpose(const OpCall& call);

}  // namespace winnow
