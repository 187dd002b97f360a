// Python's CudaTensor, and tensors that Python gives to a run.
#pragma once

#include <optional>

#include "python/bindings/dlpack.h"
#include "python/bindings/lent_outputs.h"
#include "python/bindings/stream.h"

namespace winnow::python {

struct DeviceTensor {
  CudaTensor tensor;
  int gpu;

  // Where a run writes it, and where it is freed. Nothing for an upload, whose free waits.
  std::optional<Stream> stream;
  std::weak_ptr<LentOutputs> lender;
};

bool is_on_gpu(nb::handle object);

// As import_cuda_tensor, which winnow's own tensors need not go through. Keep the result until the
// stream is done with it.
CudaTensor borrow_cuda_tensor(nb::handle object, int gpu, CudaStream stream, Access access);

void bind_device_tensor(nb::module_& module);

}  // namespace winnow::python
