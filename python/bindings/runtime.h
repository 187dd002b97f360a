// The few calls of the CUDA runtime that exchanging tensors needs. They throw DeviceError.
#pragma once

#include "winnow/cuda.h"

namespace winnow::python {

// Makes `later` wait for what `earlier` holds so far, without blocking the host.
void order_streams(int gpu, CudaStream earlier, CudaStream later);

void wait_for_stream(int gpu, CudaStream stream);

// Both return once the copy is complete.
CudaTensor upload(int gpu, const Tensor& tensor);
Tensor download(int gpu, const CudaTensor& tensor, CudaStream stream);

// Unlike PendingRun::ready, it may be asked while a stream is capturing.
bool has_finished(const PendingRun& run);

}  // namespace winnow::python
