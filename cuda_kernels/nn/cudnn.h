// All of winnow's calls to cuDNN, which loads on first use.
#pragma once

#include <string>

#include "core/plans/images.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// A convolution as cuDNN takes it: nothing is empty, images and filters have their channels last,
// and `pad_begin` pads both ends of its axis.
struct CudnnConv {
  DType type;
  int64_t batch;
  int64_t image_channels;  // Of the image that the window slides over.
  int64_t filters;
  int64_t groups;
  Window window;
  bool transposed;  // Whether that image is the result.
};

// What to install, if cuDNN cannot be loaded.
std::string cudnn_lack();

// Records the call, or else says why cuDNN cannot make it. Addresses must be aligned to 16 bytes.
std::string launch_cudnn_conv(const CudnnConv& conv, DeviceRef x, DeviceRef weights, DeviceRef y,
                              Recorder& recorder);

}  // namespace winnow
