#include "python/bindings/framework.h"

#include <dlpack/dlpack.h>
#include <fmt/format.h>

#include "python/bindings/dlpack.h"
#include "python/bindings/values.h"

namespace winnow::python {

Framework::Framework(nb::handle exchange, nb::object empty, nb::object current_stream)
    : exchange_(static_cast<const DLPackExchangeAPI*>(
          PyCapsule_GetPointer(exchange.ptr(), "dlpack_exchange_api"))),
      empty_(std::move(empty)),
      current_stream_(std::move(current_stream)) {
  if (exchange_ == nullptr) throw nb::python_error();
  if (const uint32_t major = exchange_->header.version.major; major != DLPACK_MAJOR_VERSION)
    raise_error("MissingDependency", fmt::format("PyTorch's DLPack {} is unsupported", major));
}

TensorView Framework::view(nb::handle tensor) const {
  DLTensor given;
  if (exchange_->dltensor_from_py_object_no_sync(tensor.ptr(), &given) != 0)
    throw nb::python_error();
  const DLDeviceType kind = given.device.device_type;
  if (kind != kDLCPU && kind != kDLCUDAHost && kind != kDLCUDA)
    throw InvalidArgument(fmt::format("a tensor is on device {}, and not on the CPU or a CUDA GPU",
                                      to_text(nb::str(nb::getattr(tensor, "device")))));
  return {from_dlpack(given.dtype),
          {given.shape, given.shape + given.ndim},
          static_cast<char*>(given.data) + given.byte_offset,
          kind == kDLCUDA ? given.device.device_id : -1,
          is_dense(given)};
}

nb::object Framework::empty(DType type, const Extents& extents, int gpu) const {
  nb::list shape;
  for (const std::int64_t length : extents) shape.append(length);
  return empty_(shape, static_cast<int>(type), gpu);
}

CudaStream Framework::current_stream(int gpu) const {
  return reinterpret_cast<CudaStream>(nb::cast<std::uintptr_t>(current_stream_(gpu)));
}

}  // namespace winnow::python
