// Owners of CUDA runtime objects. Only files that end in _cuda.cc include this.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

#include "winnow/device_scope.h"

namespace winnow {

// Throws ResourceExhausted where memory ran out, and otherwise DeviceError.
void check_cuda(cudaError_t status, std::string_view doing);

// 0 where CUDA cannot tell.
int current_device() noexcept;

// Destroys a handle, on the device that was current when the deleter was made. A failure here has
// no one to go to, and the next call will meet it again.
template <auto kDestroy>
struct CudaDeleter {
  void operator()(auto* handle) const {
    const DeviceScope scope(device, std::nothrow);
    if (scope.usable() && kDestroy(handle) != cudaSuccess) cudaGetLastError();
  }

  int device = current_device();
};

using OwnedStream = std::unique_ptr<CUstream_st, CudaDeleter<cudaStreamDestroy>>;
using OwnedEvent = std::unique_ptr<CUevent_st, CudaDeleter<cudaEventDestroy>>;
using OwnedGraph = std::unique_ptr<CUgraph_st, CudaDeleter<cudaGraphDestroy>>;
using OwnedGraphExec = std::unique_ptr<CUgraphExec_st, CudaDeleter<cudaGraphExecDestroy>>;

// It does not synchronise with the legacy default stream.
OwnedStream make_stream();

OwnedEvent make_event(unsigned flags = cudaEventDisableTiming);

}  // namespace winnow
