// The few calls of the CUDA runtime that exchanging tensors needs. They throw DeviceError.
#pragma once

#include <optional>

#include "winnow/cuda.h"

namespace winnow::python {

// Makes `later` wait for what `earlier` holds so far. That blocks the host only where `later` is
// being captured, since a capture cannot wait for work outside it.
void order_streams(int gpu, CudaStream earlier, CudaStream later);

void wait_for_stream(int gpu, CudaStream stream);

bool is_capturing(int gpu, CudaStream stream);

// Unlike a handle, it is never used again. Nothing while the stream takes no events, for a capture.
std::optional<std::uint64_t> stream_id(int gpu, CudaStream stream);

// An event after what the stream holds so far.
using Event = std::shared_ptr<void>;
Event record_event(int gpu, CudaStream stream);
bool has_happened(int gpu, const Event& event);

void copy_on_device(int gpu, void* to, const void* from, std::int64_t bytes, CudaStream stream);

// Both return once the copy is complete.
CudaTensor upload(int gpu, const Tensor& tensor);
Tensor download(int gpu, const CudaTensor& tensor, CudaStream stream);

}  // namespace winnow::python
