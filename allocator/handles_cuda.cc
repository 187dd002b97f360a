#include "allocator/cuda_handles.h"
#include "core/errors.h"

namespace winnow {

void check_cuda(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the host program's next check would find it.
  const std::string message = fmt::format("CUDA failed while {}: {} ({})", doing,
                                          cudaGetErrorString(status), cudaGetErrorName(status));
  if (status == cudaErrorMemoryAllocation) throw ResourceExhausted(message);
  throw DeviceError(message);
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

DeviceScope::DeviceScope(int device) : device_(device) {
  check_cuda(cudaGetDevice(&previous_), "asking for the current device");
  if (previous_ != device_) check_cuda(cudaSetDevice(device_), "selecting the device");
}

DeviceScope::~DeviceScope() {
  if (previous_ != device_) cudaSetDevice(previous_);
}

}  // namespace winnow
