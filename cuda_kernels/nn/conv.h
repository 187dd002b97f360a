// Convolution on cuDNN, with what that does not take done around it: uneven padding, empty tensors
// and a batch whose size only the device knows.
#pragma once

#include <string>

#include "core/plans/images.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// The result without its bias, or else why the GPU cannot compute it.
struct ConvResult {
  DeviceTensor y;
  std::string refusal;
};

// `x`, `weights` and the result have their channels last, whatever the plan says. Its batch is the
// capacity of `x`'s.
ConvResult launch_conv(const ConvPlan& plan, const DeviceTensor& x, const DeviceTensor& weights,
                       Recorder& recorder);
ConvResult launch_conv_transpose(const ConvPlan& plan, const DeviceTensor& x,
                                 const DeviceTensor& weights, Recorder& recorder);

}  // namespace winnow
