// Elementwise steps within an op's work on the GPU. They fuse with each other and with the ops
// around them.
#pragma once

#include "core/scalar_ops.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// Broadcasts the operands, and gives a result of the first one's type, in new scratch.
DeviceTensor apply_on_device(ScalarOp op, std::initializer_list<DeviceTensor> operands,
                             Recorder& recorder);

// `x` itself if it has that type.
DeviceTensor cast_on_device(const DeviceTensor& x, DType type, Recorder& recorder);

}  // namespace winnow
