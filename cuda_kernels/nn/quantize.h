// Quantisation that elementwise ops cannot express, with the CPU's bits. Codes are integers of up
// to 32 bits, and reals are float, float16 or bfloat16.
#pragma once

#include "core/plans/quantize.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// `zero_point` may be absent. Quantising divides in the type of `x`, which the scale has too.
void launch_quantize(const QuantizePlan& plan, const DeviceTensor& x, const DeviceTensor& scale,
                     DeviceRef zero_point, const DeviceTensor& y, Recorder& recorder);
void launch_dequantize(const QuantizePlan& plan, const DeviceTensor& x, const DeviceTensor& scale,
                       DeviceRef zero_point, const DeviceTensor& y, Recorder& recorder);

// From floats to uint8. One launch for a small input, and otherwise two.
void launch_dynamic_quantize(Dim count, DeviceRef x, DeviceRef y, DeviceRef scale,
                             DeviceRef zero_point, Recorder& recorder);

}  // namespace winnow
