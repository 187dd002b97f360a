// PyTorch's tensors, through DLPack's C exchange API, so that winnow need not link to PyTorch.
#pragma once

#include <vector>

#include "python/bindings/bindings.h"
#include "python/bindings/deferred_errors.h"
#include "winnow/cuda.h"

struct DLPackExchangeAPI;

namespace winnow::python {

// Where a tensor's elements lie. It owns nothing.
struct TensorView {
  DType type;
  Extents extents;
  void* data;
  int gpu;  // -1 for the host.
  bool is_dense;
};

// All of it needs the GIL.
class Framework {
 public:
  // `exchange` is the tensor class's __dlpack_c_exchange_api__. The functions are
  // empty(shape, element, gpu), with ONNX's number for the type, and current_stream(gpu).
  Framework(nb::handle exchange, nb::object empty, nb::object current_stream);

  // Throws InvalidArgument for a type that ONNX lacks, and for any other kind of device.
  TensorView view(nb::handle tensor) const;

  nb::object empty(DType type, const Extents& extents, int gpu) const;
  CudaStream current_stream(int gpu) const;

  DeferredErrors& deferred_errors() { return deferred_errors_; }

 private:
  const DLPackExchangeAPI* exchange_;
  nb::object empty_;
  nb::object current_stream_;
  DeferredErrors deferred_errors_;
};

}  // namespace winnow::python
