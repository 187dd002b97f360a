#include "python/bindings/cuda.h"

#include <dlpack/dlpack.h>
#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/dlpack.h"
#include "python/bindings/runtime.h"
#include "python/bindings/values.h"

namespace winnow::python {
namespace {

using namespace nb::literals;
using IntPair = std::pair<int, int>;

// DLPack's numbers for streams. CUDA has the same handles for the two default streams.
constexpr std::intptr_t kUnordered = -1;
constexpr std::intptr_t kLegacyStream = 1;

std::intptr_t number_of(CudaStream stream) {
  return stream == nullptr ? kLegacyStream : reinterpret_cast<std::intptr_t>(stream);
}

struct DeviceTensor {
  CudaTensor tensor;
  int gpu;

  // Where its elements are written. Nothing, once they are known to be there.
  std::optional<CudaStream> stream;

  nb::object dlpack(std::optional<std::intptr_t> consumer, std::optional<IntPair> max_version,
                    std::optional<IntPair> device, std::optional<bool> copy) const {
    if (device && device->first == kDLCPU && copy != false)
      return numpy().attr("__dlpack__")("max_version"_a = max_version);
    if (device.value_or(IntPair(kDLCUDA, gpu)) != IntPair(kDLCUDA, gpu) || copy == true)
      throw nb::buffer_error("a CudaTensor can be shared on its own GPU, or copied to the CPU");
    const std::intptr_t later = consumer.value_or(kLegacyStream);
    if (later == 0 || later < kUnordered)
      throw InvalidArgument(
          fmt::format("DLPack has no stream {}: the legacy default stream is 1", later));
    if (stream && later != kUnordered && later != number_of(*stream))
      order_streams(gpu, *stream, reinterpret_cast<CudaStream>(later));
    return export_cuda_tensor(tensor, gpu, max_version && max_version->first >= 1);
  }

  nb::object numpy() const {
    return to_array(without_gil([&] { return download(gpu, tensor, stream.value_or(nullptr)); }));
  }
};

class Pending {
 public:
  Pending(Enqueued run, std::shared_ptr<UnfinishedRuns> unfinished)
      : run_(std::make_shared<Enqueued>(std::move(run))), unfinished_(std::move(unfinished)) {}
  Pending(Pending&&) = default;
  ~Pending() {
    if (run_ && !run_->borrowed.empty()) unfinished_->add(std::move(run_));
  }

  std::vector<DeviceTensor> outputs() const {
    std::vector<DeviceTensor> tensors;
    for (const CudaOutput& output : run_->run.outputs())
      tensors.push_back(owned(output.tensor, tensors.size()));
    return tensors;
  }

  std::vector<std::optional<DeviceTensor>> actual_shapes() const {
    std::vector<std::optional<DeviceTensor>> shapes;
    for (const auto& [tensor, extents] : run_->run.outputs()) {
      shapes.emplace_back();
      if (extents == nullptr) continue;
      const CudaTensor shape{
          DType::kInt64, {std::ssize(tensor.extents)}, const_cast<std::int64_t*>(extents), run_};
      shapes.back() = {shape, run_->gpu, run_->stream.handle};
    }
    return shapes;
  }

  bool ready() const {
    return without_gil([&] { return has_finished(run_->run); });
  }

  std::vector<DeviceTensor> wait() const {
    std::vector<DeviceTensor> tensors;
    for (const CudaTensor& output : without_gil([&] { return run_->run.wait(); }))
      tensors.push_back(owned(output, tensors.size()));
    return tensors;
  }

  nb::list download() const {
    nb::list arrays;
    for (const Tensor& output : without_gil([&] { return run_->run.download(); }))
      arrays.append(to_array(output));
    return arrays;
  }

 private:
  // Pool memory is freed on the run's stream, which must therefore outlive it.
  DeviceTensor owned(CudaTensor tensor, std::size_t output) const {
    using Owners = std::pair<std::shared_ptr<void>, std::shared_ptr<void>>;
    tensor.owner = std::make_shared<Owners>(run_->stream.owner,
                                            tensor.owner ? tensor.owner : run_->buffers[output]);
    return {std::move(tensor), run_->gpu, run_->stream.handle};
  }

  std::shared_ptr<Enqueued> run_;
  std::shared_ptr<UnfinishedRuns> unfinished_;
};

void bind_tensor(nb::module_& module) {
  nb::class_<DeviceTensor>(module, "CudaTensor", "A dense tensor on a GPU. It speaks DLPack.")
      .def(
          "__init__",
          [](DeviceTensor* self, nb::handle array, int gpu) {
            const Tensor tensor = to_tensor(array);
            new (self) DeviceTensor{without_gil([&] { return upload(gpu, tensor); }), gpu};
          },
          "array"_a, "device"_a = 0)
      .def_prop_ro(
          "shape",
          [](const DeviceTensor& self) { return nb::tuple(nb::cast(self.tensor.extents)); })
      .def_prop_ro("dtype", [](const DeviceTensor& self) { return numpy_dtype(self.tensor.type); })
      .def_ro("device", &DeviceTensor::gpu)
      .def("data_ptr",
           [](const DeviceTensor& self) {
             return reinterpret_cast<std::uintptr_t>(self.tensor.data);
           })
      .def("numpy", &DeviceTensor::numpy)
      .def("__dlpack__", &DeviceTensor::dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const DeviceTensor& self) { return IntPair(kDLCUDA, self.gpu); })
      .def("__repr__", [](const DeviceTensor& self) {
        return fmt::format("<CudaTensor {}{} on GPU {}>", dtype_name(self.tensor.type),
                           to_string(self.tensor.extents), self.gpu);
      });
}

}  // namespace

Stream Stream::from(nb::handle object) {
  if (object.is_none()) return {};
  nb::object handle = nb::borrow(object);
  if (nb::hasattr(object, "__cuda_stream__")) {
    handle = object.attr("__cuda_stream__")()[1];
  } else {
    handle = nb::getattr(object, "cuda_stream", nb::getattr(object, "ptr", object));
  }
  std::uintptr_t number = 0;
  if (!nb::try_cast(handle, number, false))
    throw InvalidArgument(fmt::format("{} is not a CUDA stream", nb::repr(object).c_str()));
  return {reinterpret_cast<CudaStream>(number), hold(object)};
}

UnfinishedRuns::~UnfinishedRuns() {
  for (const std::shared_ptr<Enqueued>& unfinished : runs_) {
    try {
      unfinished->run.wait();
    } catch (const Error&) {
      // Its handle was dropped, so nobody asks how it ended.
    }
  }
}

void UnfinishedRuns::add(std::shared_ptr<Enqueued> run) {
  runs_.push_back(std::move(run));
  drop_finished();
}

void UnfinishedRuns::drop_finished() {
  while (!runs_.empty() && has_finished(runs_.front()->run)) {
    // Dropping it can run Python code, and so come back here.
    const std::shared_ptr<Enqueued> finished = std::move(runs_.front());
    runs_.pop_front();
  }
}

nb::object to_python(Enqueued run, std::shared_ptr<UnfinishedRuns> unfinished) {
  return nb::cast(Pending(std::move(run), std::move(unfinished)), nb::rv_policy::move);
}

nb::tuple to_python(const PoolStats& stats) {
  return nb::make_tuple(stats.used_bytes, stats.peak_bytes, stats.reserved_bytes);
}

void bind_cuda(nb::module_& module) {
  module.def("gpu_count", &gpu_count, "The number of usable GPUs.");
  bind_tensor(module);

  nb::class_<Pending>(module, "PendingRun", "A run on a stream. Dropping it does not cancel it.")
      .def_prop_ro("outputs", &Pending::outputs, nb::rv_policy::move)
      .def_prop_ro("actual_shapes", &Pending::actual_shapes, nb::rv_policy::move)
      .def("ready", &Pending::ready)
      .def("wait", &Pending::wait)
      .def("download", &Pending::download);

  nb::class_<Pool>(module, "Pool")
      .def("__init__",
           [](Pool* self, int gpu, std::int64_t limit) {
             new (self) Pool{without_gil([&] { return GpuPool(gpu, limit); }), gpu};
           })
      .def("stats", [](const Pool& self) { return to_python(self.pool.stats()); })
      .def("trim", [](const Pool& self) { without_gil([&] { self.pool.trim(); }); });
}

}  // namespace winnow::python
