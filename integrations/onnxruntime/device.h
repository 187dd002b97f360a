// GPU memory, copies and streams, as ONNX Runtime wants them from a provider.
#pragma once

#include "winnow/cuda.h"
#include "winnow/device_scope.h"

struct OrtEpFactory;
struct OrtValue;

namespace winnow::ort {

// ONNX Runtime passes tensors between two providers in place if their memory has the same vendor.
inline constexpr std::uint32_t kNvidiaVendor = 0x10DE;

// Between any kinds of memory. With no stream, the copy is complete when this returns.
void copy_bytes(void* to, const void* from, std::size_t bytes, CudaStream stream);

// Between the host and a GPU, or two GPUs. A result in ordinary host memory is complete on return.
void copy_tensor(const OrtValue* from, OrtValue* to, CudaStream stream);

// Sets the factory's functions for allocators, data transfer and streams.
void add_gpu_services(OrtEpFactory& factory);

}  // namespace winnow::ort
