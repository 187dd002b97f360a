#include "python/bindings/stream.h"

#include <fmt/format.h>

#include "python/bindings/values.h"

namespace winnow::python {

Stream Stream::from(nb::handle object) {
  if (object.is_none()) return {};
  const bool is_handle = PyLong_CheckExact(object.ptr());
  nb::object handle = nb::borrow(object);
  if (!is_handle && nb::hasattr(object, "__cuda_stream__")) {
    handle = object.attr("__cuda_stream__")()[1];
  } else if (!is_handle) {
    handle =
        nb::getattr(object, nb::hasattr(object, "cuda_stream") ? "cuda_stream" : "ptr", object);
  }
  std::uintptr_t number = 0;
  if (!nb::try_cast(handle, number, false))
    throw InvalidArgument(fmt::format("{} is not a CUDA stream", nb::repr(object).c_str()));
  return {reinterpret_cast<CudaStream>(number), is_handle ? nullptr : hold(object)};
}

}  // namespace winnow::python
