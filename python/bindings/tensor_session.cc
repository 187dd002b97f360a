// Runs a session on PyTorch's tensors, on its current stream, into memory from its allocator.
#include <fmt/format.h>

#include <cstring>

#include "python/bindings/cuda.h"
#include "python/bindings/framework.h"
#include "python/bindings/runtime.h"
#include "python/bindings/session.h"
#include "python/bindings/values.h"

namespace winnow::python {
namespace {

using namespace nb::literals;

// One call's inputs. A run needs no owners for them: as for PyTorch's own ops, its allocator lets
// only later work on the same stream reuse their memory.
class Arguments {
 public:
  Arguments(const Framework& framework, const Session& session, const nb::tuple& inputs) {
    const std::vector<PortInfo>& ports = session.inputs();
    if (inputs.size() > ports.size())
      throw InvalidArgument(
          fmt::format("the model has {} inputs, but {} are given", ports.size(), inputs.size()));
    feeds.reserve(inputs.size());
    numbers_.reserve(inputs.size());
    for (const nb::handle input : inputs) add(framework, session, input, ports[feeds.size()]);
  }

  std::vector<NamedValue> take_host_values() {
    std::vector<NamedValue> values;
    values.reserve(feeds.size());
    for (Feed& feed : feeds) values.push_back({"", std::get<Value>(std::move(feed.value))});
    return values;
  }

  std::vector<Feed> feeds;
  bool any_on_gpu = false;

 private:
  void add(const Framework& framework, const Session& session, nb::handle input,
           const PortInfo& port) {
    if (PyLong_CheckExact(input.ptr()) || PyFloat_CheckExact(input.ptr()))
      return feeds.push_back({"", number(input, port)});
    TensorView view = framework.view(input);
    if (!view.is_dense) view = framework.view(copies_.emplace_back(input.attr("contiguous")()));
    auto& [type, extents, data, gpu, is_dense] = view;
    if (gpu >= 0 && gpu != session.device_index())
      throw InvalidArgument(fmt::format(
          "input '{}' is on GPU {}, but the call runs on {}", port.name, gpu,
          session.uses_gpu() ? fmt::format("GPU {}", session.device_index()) : "the CPU"));
    if (gpu < 0) return feeds.push_back({"", Tensor(type, std::move(extents), data)});
    feeds.push_back({"", CudaTensor{type, std::move(extents), data}});
    any_on_gpu = true;
  }

  // One element, in the rank that the port declares.
  Tensor number(nb::handle input, const PortInfo& port) {
    Extents extents(port.type.shape ? port.type.shape->size() : 0, 1);
    Number& number = numbers_.emplace_back();
    if (PyFloat_CheckExact(input.ptr()) || port.type.element == DType::kFloat32) {
      number.real = static_cast<float>(nb::cast<double>(input));
      return {DType::kFloat32, std::move(extents), &number.real};
    }
    if (!nb::try_cast(input, number.whole))
      throw InvalidArgument(fmt::format("input '{}' does not fit 64 bits", port.name));
    return {DType::kInt64, std::move(extents), &number.whole};
  }

  struct Number {
    std::int64_t whole;
    float real;
  };

  // Aligned memory of their own would cost a tenth of a call. It has room for all, so none moves.
  std::vector<Number> numbers_;
  std::vector<nb::object> copies_;
};

class TensorSession {
 public:
  // With `can_fail`, errors that depend on the data reach later calls. `strict` refuses to wait.
  TensorSession(Framework& framework, nb::handle session, bool can_fail, bool strict)
      : framework_(framework),
        session_(session_of(session)),
        can_fail_(can_fail),
        strict_(strict) {}

  // `outputs` is empty, or new dense tensors of the outputs' types and shapes, beside the inputs.
  nb::tuple run(const nb::tuple& inputs, const nb::tuple& outputs) {
    if (!outputs.empty() && outputs.size() != session_.outputs().size())
      throw InvalidArgument(fmt::format("the model has {} outputs, but {} are given",
                                        session_.outputs().size(), outputs.size()));
    try {
      Arguments arguments(framework_, session_, inputs);
      if (!arguments.any_on_gpu) return run_on_host(arguments.take_host_values(), outputs);
      return outputs.empty() ? enqueue(arguments.feeds) : enqueue_into(arguments.feeds, outputs);
    } catch (InvalidArgument& error) {
      restore_negative_index(error);
      throw;
    }
  }

  // A launch of a captured graph is no call, so only the session learns of its errors.
  void check_graphs() {
    if (!was_captured_) return;
    const std::int64_t total = session_.unseen_errors();
    if (const std::int64_t fresh = total - raised_.exchange(total); fresh > 0)
      throw InvalidArgument(fmt::format(
          "{} earlier launches of a CUDA graph failed; the logger 'winnow' has why", fresh));
  }

  void trim() const { session_.trim(); }

 private:
  nb::tuple run_on_host(const std::vector<NamedValue>& inputs, const nb::tuple& outputs) {
    std::vector<Tensor> given;
    given.reserve(outputs.size());
    for (const nb::handle output : outputs) {
      TensorView view = framework_.view(output);
      given.emplace_back(view.type, std::move(view.extents), view.data);
    }
    const std::vector<Value> results =
        without_gil([&] { return session_.run(inputs, {.outputs = given}); });
    if (!outputs.empty()) return outputs;

    nb::list copies;
    for (const Value& result : results) {
      const Tensor& tensor = result.tensor();
      const nb::object copy = framework_.empty(tensor.type(), tensor.extents(), -1);
      if (tensor.size() > 0) std::memcpy(framework_.view(copy).data, tensor.data(), tensor.bytes());
      copies.append(copy);
    }
    return nb::tuple(copies);
  }

  nb::tuple enqueue_into(const std::vector<Feed>& feeds, const nb::tuple& outputs) {
    std::vector<TensorView> given;
    given.reserve(outputs.size());
    for (const nb::handle output : outputs) given.push_back(framework_.view(output));
    EnqueueOptions options = options_for_stream();
    options.allocate = [&](std::size_t output, DType type, const Extents& extents) {
      if (type != given[output].type || extents != given[output].extents)
        throw InvalidArgument(fmt::format(
            "output {} is {}{}, but the tensor for it is {}{}", output, dtype_name(type),
            to_string(extents), dtype_name(given[output].type), to_string(given[output].extents)));
      return given[output].data;
    };
    without_gil([&] { watch(start(feeds, options), options.stream); });
    return outputs;
  }

  nb::tuple enqueue(const std::vector<Feed>& feeds) {
    const int gpu = session_.device_index();
    nb::list outputs;
    EnqueueOptions options = options_for_stream();
    options.allocate = [&](std::size_t /*output*/, DType type, const Extents& extents) {
      const nb::gil_scoped_acquire gil;
      const nb::object output = framework_.empty(type, extents, gpu);
      outputs.append(output);
      return framework_.view(output).data;
    };
    const std::vector<CudaTensor> actual = without_gil([&] {
      PendingRun run = start(feeds, options);
      if (std::ranges::any_of(run.outputs(), &CudaOutput::actual_extents))
        return wait_for_shapes(run, options.stream);
      watch(std::move(run), options.stream);
      return std::vector<CudaTensor>();
    });

    // A small result must not hold on to the memory of its upper bound.
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const auto& [type, extents, data, owner] = actual[i];
      if (framework_.view(outputs[i]).extents == extents) continue;
      const nb::object exact = framework_.empty(type, extents, gpu);
      copy_on_device(gpu, framework_.view(exact).data, data,
                     element_count(extents) * dtype_size(type), options.stream);
      outputs[i] = exact;
    }
    return nb::tuple(outputs);
  }

  EnqueueOptions options_for_stream() const {
    return {.stream = framework_.current_stream(session_.device_index()), .strict = strict_};
  }

  // These three run without the GIL.

  PendingRun start(const std::vector<Feed>& feeds, const EnqueueOptions& options) {
    framework_.deferred_errors().check_finished();
    check_graphs();
    return session_.enqueue(feeds, options);
  }

  void watch(PendingRun run, CudaStream stream) {
    if (!can_fail_) return;
    if (!is_capturing(session_.device_index(), stream))
      return framework_.deferred_errors().watch(std::move(run));
    was_captured_ = true;
  }

  std::vector<CudaTensor> wait_for_shapes(const PendingRun& run, CudaStream stream) const {
    if (is_capturing(session_.device_index(), stream))
      throw InvalidArgument(
          "a CUDA graph cannot capture a result whose shape depends on the data; pad it");
    return run.wait();
  }

  Framework& framework_;
  const Session session_;
  const bool can_fail_;
  const bool strict_;
  std::atomic<bool> was_captured_ = false;
  std::atomic<std::int64_t> raised_ = 0;  // How many of the session's unseen errors.
};

}  // namespace

void bind_tensor_session(nb::module_& module) {
  module.attr("negative_index_shift") = kNegativeIndexShift;

  nb::class_<Framework>(module, "Framework")
      .def(nb::init<nb::handle, nb::object, nb::object>())
      .def("check_runs",
           [](Framework& self) { without_gil([&] { self.deferred_errors().check_all(); }); });

  nb::class_<TensorSession>(module, "TensorSession", nb::is_weak_referenceable())
      .def(nb::init<Framework&, nb::handle, bool, bool>(), nb::keep_alive<1, 2>())
      .def("run", &TensorSession::run, "inputs"_a, "outputs"_a = nb::tuple())
      .def("trim", [](TensorSession& self) { without_gil([&] { self.trim(); }); })
      .def("check_graphs", [](TensorSession& self) { without_gil([&] { self.check_graphs(); }); });
}

}  // namespace winnow::python
