// Both sides of DLPack's Python protocol. All of it needs the GIL.
#pragma once

#include <dlpack/dlpack.h>

#include <optional>

#include "python/bindings/bindings.h"
#include "winnow/cuda.h"

namespace winnow::python {

DType from_dlpack(DLDataType given);
bool is_dense(const DLTensor& tensor);

// The GPU that holds the object's elements, or nothing for anything else.
std::optional<int> gpu_of(nb::handle object);

Tensor import_host_tensor(nb::handle object);

enum class Access : std::uint8_t { kRead, kWrite };

// The producer orders its pending work ahead of `stream`. The tensor must be dense, and on `gpu`.
CudaTensor import_cuda_tensor(nb::handle object, int gpu, CudaStream stream, Access access);

// A capsule for __dlpack__ to return. Consumers from before DLPack 1.0 need it unversioned.
nb::object export_cuda_tensor(const CudaTensor& tensor, int gpu, bool versioned);

}  // namespace winnow::python
