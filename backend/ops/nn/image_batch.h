// Images whose number only the device may know. Their plans hold the batch's capacity.
#pragma once

#include <initializer_list>

#include "backend/ops/op.h"
#include "core/plans/images.h"

namespace winnow {

// Whether the node is an internal op whose input 0 has its channels last.
bool has_channels_last(const Node& node);

// Input 0. Its other sizes must be known.
Images images_at_capacity(const OpCall& call);

// The shape of `images` with their actual number.
Shape batch_shape(const Images& images, const Dim& batch);

// The `mode` of Resize or GridSample.
Interpolation interpolation_of(const Node& node);

// Float, float16 or bfloat16.
bool is_pixel_type(DType type);

// Sends the node to the CPU, and says so, unless the kernels of cuda_kernels/nn/pixels.cuh take it.
bool decline_unless_pixels_fit(CudaCall& call, std::initializer_list<Images> images,
                               const Window& window = {});

}  // namespace winnow
