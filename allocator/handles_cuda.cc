#include "allocator/cuda_handles.h"
#include "core/errors.h"

namespace winnow {

void check_cuda(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the host program's next check would find it.
  const std::string message = fmt::format("CUDA failed while {}: {} ({})", doing,
                                          cudaGetErrorString(status), cudaGetErrorName(status));
  if (status == cudaErrorMemoryAllocation) throw ResourceExhausted(message);
  if (status == cudaErrorInitializationError)
    throw DeviceError(message +
                      ". A process that was forked after its parent used CUDA cannot use a GPU: "
                      "spawn it instead, or choose the device 'cpu'");
  throw DeviceError(message);
}

int current_device() noexcept {
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess) cudaGetLastError();
  return device;
}

OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return OwnedStream(stream);
}

OwnedEvent make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, flags), "creating an event");
  return OwnedEvent(event);
}

}  // namespace winnow
