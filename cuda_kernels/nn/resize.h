#pragma once

#include "core/plans/resize.h"
#include "cuda_kernels/nn/pixels.h"

namespace winnow {

// Neighbouring axes of a tensor that one launch resizes, seen as the spatial axes of images.
struct ResizePass {
  Dim batch;
  Images x;
  Images y;
  std::vector<const ResizeAxis*> axes;  // Null for one that stays as it is.
};

// `outside` is one element, for what a crop takes from beyond the input.
void launch_resize_nearest(const ResizePlan& plan, const ResizePass& pass, const Tensor& outside,
                           DeviceRef x, DeviceRef y, Recorder& recorder);

// On the four usual floats. A pass over one axis of doubles gives the reference's bits.
void launch_resize_filtered(const ResizePlan& plan, const ResizePass& pass, DType type, DeviceRef x,
                            DeviceRef y, Recorder& recorder);

}  // namespace winnow
