// PyTorch's tensors, through their Python attributes, so that winnow need not link to PyTorch.
#pragma once

#include <vector>

#include "python/bindings/bindings.h"
#include "python/bindings/deferred_errors.h"
#include "winnow/cuda.h"

namespace winnow::python {

// Where a dense tensor's elements lie. It owns nothing.
struct TensorView {
  DType type;
  Extents extents;
  void* data;
};

// All of it needs the GIL.
class Framework {
 public:
  // `types` pairs each dtype with ONNX's number for it. The functions are empty(shape, dtype, gpu),
  // where GPU -1 is the host, and current_stream(gpu).
  Framework(const nb::list& types, nb::object empty, nb::object current_stream);

  // -1 for the host. Throws InvalidArgument for any other kind of device.
  int gpu_of(nb::handle tensor) const;

  // The tensor itself, or a dense copy that was made on the current stream.
  nb::object dense(nb::handle tensor) const;

  TensorView view(nb::handle dense_tensor) const;
  void* address(nb::handle tensor) const;
  nb::object empty(DType type, const Extents& extents, int gpu) const;
  CudaStream current_stream(int gpu) const;

  DeferredErrors& deferred_errors() { return deferred_errors_; }

 private:
  // Attributes are found faster by an interned name.
  static nb::object intern(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

  std::vector<std::pair<nb::object, DType>> types_;
  nb::object empty_;
  nb::object current_stream_;
  DeferredErrors deferred_errors_;

  const nb::object data_ptr_ = intern("data_ptr");
  const nb::object dtype_ = intern("dtype");
  const nb::object get_device_ = intern("get_device");
  const nb::object is_contiguous_ = intern("is_contiguous");
  const nb::object is_cpu_ = intern("is_cpu");
  const nb::object is_cuda_ = intern("is_cuda");
  const nb::object shape_ = intern("shape");
};

}  // namespace winnow::python
