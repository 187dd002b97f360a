// The names that `nvcc --default-stream per-thread` calls. A null stream is the thread's own.
#include "tests/gpusim/runtime/api.h"

extern "C" cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t);

namespace gpusim {
namespace {

template <typename T>
T per_thread(T argument) {
  return argument;
}

cudaStream_t per_thread(cudaStream_t stream) {
  return stream == nullptr ? cudaStreamPerThread : stream;
}

template <auto kFunction, typename... Parameters>
auto forwarder(cudaError_t (*)(Parameters...)) {
  return +[](Parameters... arguments) { return kFunction(per_thread(arguments)...); };
}

}  // namespace

// An indirect function takes its address from a resolver, so no signature need be repeated here.
#define GPUSIM_PER_THREAD(name)                                       \
  extern "C" auto* resolve_##name() { return forwarder<name>(name); } \
  GPUSIM_EXPORT decltype(name) name##_ptsz __attribute__((ifunc("resolve_" #name)));

GPUSIM_PER_THREAD(__cudaLaunchKernel)
GPUSIM_PER_THREAD(cudaEventRecord)
GPUSIM_PER_THREAD(cudaEventRecordWithFlags)
GPUSIM_PER_THREAD(cudaFreeAsync)
GPUSIM_PER_THREAD(cudaGraphLaunch)
GPUSIM_PER_THREAD(cudaGraphUpload)
GPUSIM_PER_THREAD(cudaLaunchHostFunc)
GPUSIM_PER_THREAD(cudaLaunchKernel)
GPUSIM_PER_THREAD(cudaMallocAsync)
GPUSIM_PER_THREAD(cudaMallocFromPoolAsync)
GPUSIM_PER_THREAD(cudaMemcpy2DAsync)
GPUSIM_PER_THREAD(cudaMemcpyAsync)
GPUSIM_PER_THREAD(cudaMemcpyFromSymbolAsync)
GPUSIM_PER_THREAD(cudaMemcpyToSymbolAsync)
GPUSIM_PER_THREAD(cudaMemset2DAsync)
GPUSIM_PER_THREAD(cudaMemsetAsync)
GPUSIM_PER_THREAD(cudaStreamBeginCapture)
GPUSIM_PER_THREAD(cudaStreamEndCapture)
GPUSIM_PER_THREAD(cudaStreamGetCaptureInfo)
GPUSIM_PER_THREAD(cudaStreamGetDevice)
GPUSIM_PER_THREAD(cudaStreamGetFlags)
GPUSIM_PER_THREAD(cudaStreamGetId)
GPUSIM_PER_THREAD(cudaStreamIsCapturing)
GPUSIM_PER_THREAD(cudaStreamQuery)
GPUSIM_PER_THREAD(cudaStreamSynchronize)
GPUSIM_PER_THREAD(cudaStreamUpdateCaptureDependencies)
GPUSIM_PER_THREAD(cudaStreamWaitEvent)

GPUSIM_EXPORT cudaError_t cudaLaunchKernelExC_ptsz(const cudaLaunchConfig_t* launch,
                                                   const void* kernel, void** arguments) {
  cudaLaunchConfig_t own = *launch;
  own.stream = per_thread(own.stream);
  return cudaLaunchKernelExC(&own, kernel, arguments);
}

}  // namespace gpusim
