#include "python/bindings/device_tensor.h"

#include <dlpack/dlpack.h>
#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/cuda.h"
#include "python/bindings/values.h"

namespace winnow::python {
namespace {

using namespace nb::literals;
using IntPair = std::pair<int, int>;

// Says whether `consumer` is another stream than the one that writes the tensor.
bool order_before(const DeviceTensor& self, CudaStream consumer) {
  if (!self.stream) return false;
  const CudaStream producer = self.stream->handle_here();
  if (number_of(producer) != number_of(consumer)) order_streams(self.gpu, producer, consumer);
  return number_of(producer) != number_of(consumer) || producer != self.stream->handle;
}

nb::object to_numpy(const DeviceTensor& self) {
  const CudaStream stream = self.stream ? self.stream->handle_here() : nullptr;
  return to_array(without_gil([&] { return download(self.gpu, self.tensor, stream); }));
}

nb::object to_dlpack(const DeviceTensor& self, std::optional<std::intptr_t> stream,
                     std::optional<IntPair> max_version, std::optional<IntPair> device,
                     std::optional<bool> copy) {
  if (device && device->first == kDLCPU && copy != false)
    return to_numpy(self).attr("__dlpack__")("max_version"_a = max_version);
  if (device.value_or(IntPair(kDLCUDA, self.gpu)) != IntPair(kDLCUDA, self.gpu) || copy == true)
    raise_error("NotShareable", "a CudaTensor can be shared on its own GPU, or copied to the CPU");
  const std::intptr_t number = stream.value_or(kLegacyStream);
  if (number == 0 || number < kUnorderedStream)
    throw InvalidArgument(
        fmt::format("DLPack has no stream {}: the legacy default stream is 1", number));
  const auto consumer = reinterpret_cast<CudaStream>(number);
  CudaTensor exported = self.tensor;
  if (number != kUnorderedStream && order_before(self, consumer))
    exported.owner = LentOutputs::lend(self.lender, self.gpu, self.tensor, consumer);
  return export_cuda_tensor(exported, self.gpu, max_version && max_version->first >= 1);
}

const DeviceTensor* as_own_tensor(nb::handle object) {
  const DeviceTensor* own = nullptr;
  return nb::try_cast(object, own, false) ? own : nullptr;
}

}  // namespace

bool is_on_gpu(nb::handle object) { return as_own_tensor(object) != nullptr || gpu_of(object); }

CudaTensor borrow_cuda_tensor(nb::handle object, int gpu, CudaStream stream, Access access) {
  const DeviceTensor* own = as_own_tensor(object);
  if (own == nullptr || own->gpu != gpu) return import_cuda_tensor(object, gpu, stream, access);
  order_before(*own, stream);
  return own->tensor;
}

void bind_device_tensor(nb::module_& module) {
  nb::class_<DeviceTensor>(module, "CudaTensor", "A dense tensor on a GPU. It speaks DLPack.")
      .def(
          "__init__",
          [](DeviceTensor* self, nb::handle array, nb::handle device) {
            int gpu = 0;
            if (!nb::try_cast(device, gpu)) refuse_arguments("a GPU's number as the device");
            const Tensor tensor = to_tensor(array);
            new (self) DeviceTensor{without_gil([&] { return upload(gpu, tensor); }), gpu};
          },
          "array"_a, "device"_a = 0)
      .def("__init__", [](DeviceTensor*, const nb::args&,
                          const nb::kwargs&) { refuse_arguments("CudaTensor(array, device=0)"); })
      .def_prop_ro(
          "shape",
          [](const DeviceTensor& self) { return nb::tuple(nb::cast(self.tensor.extents)); })
      .def_prop_ro("dtype", [](const DeviceTensor& self) { return numpy_dtype(self.tensor.type); })
      .def_ro("device", &DeviceTensor::gpu)
      .def("data_ptr",
           [](const DeviceTensor& self) {
             return reinterpret_cast<std::uintptr_t>(self.tensor.data);
           })
      .def("numpy", &to_numpy)
      .def("__dlpack__", &to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const DeviceTensor& self) { return IntPair(kDLCUDA, self.gpu); })
      .def("__repr__", [](const DeviceTensor& self) {
        return fmt::format("<CudaTensor {}{} on GPU {}>", dtype_name(self.tensor.type),
                           to_string(self.tensor.extents), self.gpu);
      });
}

}  // namespace winnow::python
