#include "python/bindings/cuda.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/device_tensor.h"
#include "python/bindings/values.h"

namespace winnow::python {
namespace {

class Pending {
 public:
  explicit Pending(Enqueued run) : run_(std::make_shared<Enqueued>(std::move(run))) {}

  std::vector<DeviceTensor> outputs() const {
    std::vector<DeviceTensor> tensors;
    for (const CudaOutput& output : run_->run.outputs()) tensors.push_back(owned(output.tensor));
    return tensors;
  }

  std::vector<std::optional<DeviceTensor>> actual_shapes() const {
    std::vector<std::optional<DeviceTensor>> shapes;
    for (const auto& [tensor, extents] : run_->run.outputs()) {
      shapes.emplace_back();
      if (extents == nullptr) continue;
      const CudaTensor shape{
          DType::kInt64, {std::ssize(tensor.extents)}, const_cast<std::int64_t*>(extents), run_};
      shapes.back() = {shape, run_->gpu, run_->stream, run_->lender};
    }
    return shapes;
  }

  bool ready() const {
    return without_gil([&] { return run_->run.ready(); });
  }

  std::vector<DeviceTensor> wait() const {
    std::vector<DeviceTensor> tensors;
    for (const CudaTensor& output : without_gil([&] { return run_->run.wait(); }))
      tensors.push_back(owned(output));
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
  DeviceTensor owned(CudaTensor tensor) const {
    using Owners = std::pair<std::shared_ptr<void>, std::shared_ptr<void>>;
    tensor.owner = std::make_shared<Owners>(run_->stream.owner, tensor.owner);
    return {std::move(tensor), run_->gpu, run_->stream, run_->lender};
  }

  std::shared_ptr<Enqueued> run_;
};

}  // namespace

nb::object to_python(Enqueued run) {
  return nb::cast(Pending(std::move(run)), nb::rv_policy::move);
}

nb::tuple to_python(const PoolStats& stats) {
  return nb::make_tuple(stats.used_bytes, stats.peak_bytes, stats.reserved_bytes);
}

void bind_cuda(nb::module_& module) {
  module.def("gpu_count", &gpu_count, "The number of usable GPUs.");
  bind_device_tensor(module);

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
