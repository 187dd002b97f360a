#include "python/bindings/cuda.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "python/bindings/device_tensor.h"
#include "python/bindings/values.h"
#include "winnow/device_scope.h"

namespace winnow::python {
namespace {

bool has_finished(const Enqueued& enqueued) {
  const DeviceScope scope(enqueued.gpu, std::nothrow);
  return !scope.usable() || enqueued.run.ready();
}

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
      shapes.back() = {shape, run_->gpu, run_->stream, run_->lender};
    }
    return shapes;
  }

  bool ready() const {
    return without_gil([&] { return has_finished(*run_); });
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
    return {std::move(tensor), run_->gpu, run_->stream, run_->lender};
  }

  std::shared_ptr<Enqueued> run_;
  std::shared_ptr<UnfinishedRuns> unfinished_;
};

}  // namespace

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
  while (!runs_.empty() && has_finished(*runs_.front())) {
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
