#include "winnow/device_scope.h"

#include <cuda.h>

#include "allocator/cuda_handles.h"
#include "core/errors.h"

namespace winnow {
namespace {

template <typename Function>
Function* from_driver(const char* name) {
  constexpr unsigned kCudaVersion = 12000;
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, kCudaVersion, cudaEnableDefault);
  return reinterpret_cast<Function*>(function);
}

// The runtime has no way back to a thread with no context, so the driver's stack is used.
struct Driver {
#define WINNOW_DRIVER(name) from_driver<decltype(name)>(#name)
  decltype(&cuDevicePrimaryCtxRetain) retain = WINNOW_DRIVER(cuDevicePrimaryCtxRetain);
  decltype(&cuDevicePrimaryCtxRelease) release = WINNOW_DRIVER(cuDevicePrimaryCtxRelease);
  decltype(&cuCtxPushCurrent) push = WINNOW_DRIVER(cuCtxPushCurrent);
  decltype(&cuCtxPopCurrent) pop = WINNOW_DRIVER(cuCtxPopCurrent);
#undef WINNOW_DRIVER
};

const Driver& driver() {
  static const Driver kLoaded;
  return kLoaded;
}

// The two APIs give their errors the same numbers.
cudaError_t push_primary_context(int device) {
  // The runtime then keeps the context alive between scopes.
  if (const cudaError_t status = cudaInitDevice(device, 0, 0); status != cudaSuccess) return status;
  CUcontext context = nullptr;
  CUresult result = driver().retain(&context, device);
  if (result != CUDA_SUCCESS) return static_cast<cudaError_t>(result);
  result = driver().push(context);
  if (result != CUDA_SUCCESS) driver().release(device);
  return static_cast<cudaError_t>(result);
}

}  // namespace

DeviceScope::DeviceScope(int device) : device_(device) {
  const auto status = static_cast<cudaError_t>(enter());
  if (status != cudaSuccess) check_cuda(status, fmt::format("selecting GPU {}", device));
}

DeviceScope::DeviceScope(int device, std::nothrow_t) noexcept : device_(device) {
  const auto status = static_cast<cudaError_t>(enter());
  if (status != cudaSuccess) cudaGetLastError();
  usable_ = status != cudaErrorInitializationError;
}

// A failure leaves nothing to undo.
int DeviceScope::enter() noexcept {
  int current = 0;
  if (const cudaError_t status = cudaGetDevice(&current); status != cudaSuccess) return status;
  if (current != device_) {
    if (const cudaError_t status = push_primary_context(device_); status != cudaSuccess)
      return status;
    pushed_ = true;
  }
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  const cudaError_t status = cudaThreadExchangeStreamCaptureMode(&mode);
  if (status == cudaSuccess) {
    previous_capture_mode_ = mode;
  } else {
    cudaGetLastError();  // The caller's own first call meets the same error.
  }
  return cudaSuccess;
}

DeviceScope::~DeviceScope() {
  if (previous_capture_mode_) {
    auto mode = static_cast<cudaStreamCaptureMode>(*previous_capture_mode_);
    cudaThreadExchangeStreamCaptureMode(&mode);
  }
  if (!pushed_) return;
  driver().pop(nullptr);
  driver().release(device_);
}

// cudaFree cannot know which streams use a block, so it waits for them all.
void DeviceScope::wait_for_device() const {
  void* block = nullptr;
  const cudaError_t allocated = cudaMalloc(&block, 1);
  if (allocated != cudaSuccess) cudaGetLastError();  // The card is full.
  check_cuda(allocated == cudaSuccess ? cudaFree(block) : cudaDeviceSynchronize(),
             "waiting for the device");
}

}  // namespace winnow
