// Without CUDA, no GPU is offered to ONNX Runtime, so it asks for none of this.
#include "integrations/onnxruntime/device.h"
#include "winnow/error.h"

namespace winnow::ort {

void copy_bytes(void*, const void*, std::size_t, CudaStream) {
  throw DeviceError("winnow was built without CUDA");
}

void copy_tensor(const OrtValue*, OrtValue*, CudaStream) {
  throw DeviceError("winnow was built without CUDA");
}

void add_gpu_services(OrtEpFactory&) {}

}  // namespace winnow::ort
