#include <cuda_runtime_api.h>

#include "python/bindings/runtime.h"
#include "winnow/device_scope.h"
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

// The legacy stream is blocked while a stream that it would wait for is being captured.
enum class Capture : std::uint8_t { kNone, kActive, kBlocked };

Capture capture_of(CudaStream stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  const cudaError_t status = cudaStreamIsCapturing(stream, &capture);
  if (status == cudaErrorStreamCaptureImplicit) {
    cudaGetLastError();
    return Capture::kBlocked;
  }
  check(status, "looking at a stream");
  return capture == cudaStreamCaptureStatusNone ? Capture::kNone : Capture::kActive;
}

template <auto kRelease, typename Handle>
std::shared_ptr<void> own(int gpu, Handle handle) {
  return {handle, [gpu](Handle done) {
            const DeviceScope scope(gpu, std::nothrow);
            if (scope.usable() && kRelease(done) != cudaSuccess) cudaGetLastError();
          }};
}

void copy(void* to, const void* from, std::int64_t bytes, cudaMemcpyKind kind, CudaStream stream) {
  if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, kind, stream), "copying a tensor");
  check(cudaStreamSynchronize(stream), "copying a tensor");
}

}  // namespace

void order_streams(int gpu, CudaStream earlier, CudaStream later) {
  const DeviceScope scope(gpu);
  if (capture_of(later) == Capture::kActive) {
    const Capture before = capture_of(earlier);
    if (before == Capture::kNone) wait_for_stream(gpu, earlier);
    if (before != Capture::kActive) return;
  }
  const Event event = record_event(gpu, earlier);
  check(cudaStreamWaitEvent(later, static_cast<cudaEvent_t>(event.get())), "ordering two streams");
}

bool is_capturing(int gpu, CudaStream stream) {
  const DeviceScope scope(gpu);
  return capture_of(stream) == Capture::kActive;
}

void copy_on_device(int gpu, void* to, const void* from, std::int64_t bytes, CudaStream stream) {
  if (bytes == 0) return;
  const DeviceScope scope(gpu);
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream), "copying a tensor");
}

Event record_event(int gpu, CudaStream stream) {
  const DeviceScope scope(gpu);
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  Event owned = own<cudaEventDestroy>(gpu, event);
  check(cudaEventRecord(event, stream), "recording an event");
  return owned;
}

std::optional<std::uint64_t> stream_id(int gpu, CudaStream stream) {
  const DeviceScope scope(gpu);
  if (capture_of(stream) != Capture::kNone) return std::nullopt;
  unsigned long long id = 0;
  check(cudaStreamGetId(stream, &id), "identifying a stream");
  return id;
}

bool has_happened(int gpu, const Event& event) {
  const DeviceScope scope(gpu);
  if (cudaEventQuery(static_cast<cudaEvent_t>(event.get())) == cudaSuccess) return true;
  const cudaError_t status = cudaGetLastError();
  if (status != cudaErrorNotReady) check(status, "asking after an event");
  return false;
}

void wait_for_stream(int gpu, CudaStream stream) {
  const DeviceScope scope(gpu);
  check(cudaStreamSynchronize(stream), "waiting for a stream");
}

CudaTensor upload(int gpu, const Tensor& tensor) {
  if (tensor.type() == DType::kString) throw InvalidArgument("strings cannot be on the GPU");
  const DeviceScope scope(gpu);
  void* data = nullptr;
  check(cudaMalloc(&data, std::max<std::int64_t>(tensor.bytes(), 1)), "allocating a tensor");
  const CudaTensor uploaded{tensor.type(), tensor.extents(), data, own<cudaFree>(gpu, data)};
  copy(data, tensor.data(), tensor.bytes(), cudaMemcpyHostToDevice, nullptr);
  return uploaded;
}

Tensor download(int gpu, const CudaTensor& tensor, CudaStream stream) {
  const DeviceScope scope(gpu);
  Tensor downloaded(tensor.type, tensor.extents);
  copy(downloaded.mutable_data(), tensor.data, downloaded.bytes(), cudaMemcpyDeviceToHost, stream);
  return downloaded;
}

}  // namespace winnow::python
