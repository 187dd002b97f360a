#include <cuda_runtime_api.h>

#include "python/bindings/runtime.h"
#include "winnow/error.h"

namespace winnow::python {
namespace {

void check(cudaError_t status, const std::string& doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  const std::string message = doing + ": " + cudaGetErrorString(status);
  if (status == cudaErrorMemoryAllocation) throw ResourceExhausted(message);
  throw DeviceError(message);
}

class OnGpu {
 public:
  explicit OnGpu(int gpu) {
    check(cudaGetDevice(&previous_), "looking for a GPU");
    if (gpu != previous_) check(cudaSetDevice(gpu), "choosing GPU " + std::to_string(gpu));
    changed_ = gpu != previous_;
  }
  ~OnGpu() {
    if (changed_) cudaSetDevice(previous_);
  }

 private:
  int previous_ = 0;
  bool changed_ = false;
};

void copy(void* to, const void* from, std::int64_t bytes, cudaMemcpyKind kind, CudaStream stream) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, kind, stream), "copying a tensor");
  check(cudaStreamSynchronize(stream), "copying a tensor");
}

}  // namespace

void order_streams(int gpu, CudaStream earlier, CudaStream later) {
  const OnGpu scope(gpu);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  const std::shared_ptr<CUevent_st> owned(event, cudaEventDestroy);
  check(cudaEventRecord(event, earlier), "recording an event");
  check(cudaStreamWaitEvent(later, event), "ordering two streams");
}

void wait_for_stream(int gpu, CudaStream stream) {
  const OnGpu scope(gpu);
  check(cudaStreamSynchronize(stream), "waiting for a stream");
}

CudaTensor upload(int gpu, const Tensor& tensor) {
  if (tensor.type() == DType::kString) throw InvalidArgument("strings cannot be on the GPU");
  const OnGpu scope(gpu);
  void* data = nullptr;
  check(cudaMalloc(&data, std::max<std::int64_t>(tensor.bytes(), 1)), "allocating a tensor");
  const CudaTensor uploaded{tensor.type(), tensor.extents(), data, {data, cudaFree}};
  copy(data, tensor.data(), tensor.bytes(), cudaMemcpyHostToDevice, nullptr);
  return uploaded;
}

Tensor download(int gpu, const CudaTensor& tensor, CudaStream stream) {
  const OnGpu scope(gpu);
  Tensor downloaded(tensor.type, tensor.extents);
  copy(downloaded.mutable_data(), tensor.data, downloaded.bytes(), cudaMemcpyDeviceToHost, stream);
  return downloaded;
}

bool has_finished(const PendingRun& run) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const bool finished = run.ready();
  cudaThreadExchangeStreamCaptureMode(&mode);
  return finished;
}

}  // namespace winnow::python
