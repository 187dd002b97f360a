// Preloaded by host_times.py. Once switched on, the CUDA calls of a warm run return at once and do
// nothing, which leaves winnow's own host time. A call that is not listed counts against winnow.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

namespace {

bool hollow = false;

template <typename Function>
Function* real(const char* name) {
  // The runtime is a library's private dependency, which RTLD_NEXT would not search.
  return reinterpret_cast<Function*>(dlsym(dlopen("libcudart.so.13", RTLD_LAZY), name));
}

}  // namespace

#define HOLLOW(name, parameters, arguments, ...)            \
  extern "C" cudaError_t name parameters {                  \
    static auto* const kReal = real<decltype(name)>(#name); \
    if (!hollow) return kReal arguments;                    \
    __VA_ARGS__;                                            \
    return cudaSuccess;                                     \
  }

extern "C" void make_cuda_hollow(bool on) {
  hollow = on;
  // cuBLAS is looked up by its handle, which preloading cannot reach. On a card its calls count.
  if (auto* const skip = real<void(bool)>("gpusimSkipProducts")) skip(on);
}

// clang-format off
HOLLOW(cudaGetDevice, (int* device), (device), *device = 0)
HOLLOW(cudaThreadExchangeStreamCaptureMode, (cudaStreamCaptureMode* mode), (mode))
HOLLOW(cudaStreamIsCapturing, (cudaStream_t stream, cudaStreamCaptureStatus* status), (stream, status),
       *status = cudaStreamCaptureStatusNone)
HOLLOW(cudaEventRecord, (cudaEvent_t event, cudaStream_t stream), (event, stream))
HOLLOW(cudaEventQuery, (cudaEvent_t event), (event))
HOLLOW(cudaEventSynchronize, (cudaEvent_t event), (event))
HOLLOW(cudaGraphLaunch, (cudaGraphExec_t graph, cudaStream_t stream), (graph, stream))
HOLLOW(cudaGraphExecKernelNodeSetParams,
       (cudaGraphExec_t graph, cudaGraphNode_t node, const cudaKernelNodeParams* parameters),
       (graph, node, parameters))
HOLLOW(cudaLaunchKernel,
       (const void* kernel, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t stream),
       (kernel, grid, block, arguments, shared, stream))
HOLLOW(cudaMemcpyAsync,
       (void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream),
       (to, from, bytes, kind, stream))
HOLLOW(cudaMemsetAsync, (void* to, int value, size_t bytes, cudaStream_t stream),
       (to, value, bytes, stream))
// clang-format on
