#include "python/bindings/framework.h"

#include <fmt/format.h>

#include "python/bindings/values.h"

namespace winnow::python {

Framework::Framework(const nb::list& types, nb::object empty, nb::object current_stream)
    : empty_(std::move(empty)), current_stream_(std::move(current_stream)) {
  for (const nb::handle pair : types)
    types_.emplace_back(pair[0], DType{nb::cast<std::uint8_t>(pair[1])});
}

int Framework::gpu_of(nb::handle tensor) const {
  if (nb::getattr(tensor, is_cpu_).is(Py_True)) return -1;
  if (nb::getattr(tensor, is_cuda_).is(Py_True)) return nb::cast<int>(tensor.attr(get_device_)());
  throw InvalidArgument(fmt::format("a tensor is on device {}, and not on the CPU or a CUDA GPU",
                                    to_text(nb::str(nb::getattr(tensor, "device")))));
}

nb::object Framework::dense(nb::handle tensor) const {
  if (tensor.attr(is_contiguous_)().is(Py_True)) return nb::borrow(tensor);
  return tensor.attr("contiguous")();
}

TensorView Framework::view(nb::handle dense_tensor) const {
  const nb::object dtype = nb::getattr(dense_tensor, dtype_);
  const auto type =
      std::ranges::find_if(types_, [&](const auto& known) { return known.first.is(dtype); });
  if (type == types_.end())
    throw InvalidArgument(fmt::format("ONNX has no element type for {}", to_text(nb::str(dtype))));
  const auto shape = nb::cast<nb::tuple>(nb::getattr(dense_tensor, shape_));
  Extents extents;
  extents.reserve(shape.size());
  for (const nb::handle length : shape) extents.push_back(nb::cast<std::int64_t>(length));
  return {type->second, std::move(extents), address(dense_tensor)};
}

void* Framework::address(nb::handle tensor) const {
  return reinterpret_cast<void*>(nb::cast<std::uintptr_t>(tensor.attr(data_ptr_)()));
}

nb::object Framework::empty(DType type, const Extents& extents, int gpu) const {
  const auto known = std::ranges::find(types_, type, &std::pair<nb::object, DType>::second);
  if (known == types_.end())
    throw InvalidArgument(fmt::format("PyTorch has no element type for {}", dtype_name(type)));
  nb::list shape;
  for (const std::int64_t length : extents) shape.append(length);
  return empty_(shape, known->first, gpu);
}

CudaStream Framework::current_stream(int gpu) const {
  return reinterpret_cast<CudaStream>(nb::cast<std::uintptr_t>(current_stream_(gpu)));
}

}  // namespace winnow::python
