#include "python/bindings/session.h"

#include <fmt/format.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <charconv>

#include "python/bindings/cuda.h"
#include "python/bindings/device_tensor.h"
#include "python/bindings/run_control.h"
#include "python/bindings/runtime.h"
#include "python/bindings/values.h"
#include "winnow/batching.h"

namespace winnow::python {
namespace {

using namespace nb::literals;

void log_to_python(LogLevel level, std::string_view message) {
  constexpr const char* kMethods[] = {"debug", "info", "warning"};
  const nb::gil_scoped_acquire gil;
  const nb::object logger = nb::module_::import_("logging").attr("getLogger")("winnow");
  logger.attr(kMethods[static_cast<int>(level)])(readable(message));
}

template <typename T>
void read(const nb::dict& options, const char* name, T& value) {
  if (options.contains(name) && !nb::try_cast(options[name], value))
    throw InvalidArgument(
        fmt::format("option {} cannot be {}", name, nb::repr(options[name]).c_str()));
}

CudaTensor import_named(const char* role, const std::string& name, nb::handle object, int gpu,
                        CudaStream stream, Access access) {
  try {
    return borrow_cuda_tensor(object, gpu, stream, access);
  } catch (Error& error) {
    error.add_context(fmt::format("{} '{}'", role, name));
    throw;
  }
}

// The GPU that a session with these options would use.
int chosen_gpu(const SessionOptions& options, const Pool* pool) {
  if (options.device == "cpu") return -1;
  if (pool != nullptr) return pool->gpu;
  int gpu = 0;
  const std::string_view index =
      std::string_view(options.device).substr(options.device.find(':') + 1);
  std::from_chars(index.begin(), index.end(), gpu);
  return gpu;
}

nb::list to_list(const std::vector<std::string>& names) {
  nb::list list;
  for (const std::string& name : names) list.append(to_str(name));
  return list;
}

nb::list describe_ports(const std::vector<PortInfo>& ports) {
  constexpr const char* kKinds[] = {"unknown", "tensor", "sequence", "map"};
  const auto type_name = [](DType type) {
    return to_str(type == DType::kUndefined ? "" : dtype_name(type));
  };
  nb::list described;
  for (const auto& [name, type, required] : ports) {
    nb::list dims;
    for (const DeclaredDim& dim : type.shape.value_or(std::vector<DeclaredDim>()))
      dims.append(dim.length >= 0    ? nb::cast(dim.length)
                  : dim.name.empty() ? nb::none()
                                     : nb::object(to_str(dim.name)));
    described.append(nb::make_tuple(to_str(name), kKinds[static_cast<int>(type.kind)],
                                    type.optional, type_name(type.element),
                                    static_cast<int>(type.element), type_name(type.key),
                                    type.shape ? nb::object(dims) : nb::none(), required));
  }
  return described;
}

nb::tuple describe_memory(const MemoryStats& stats) {
  return nb::make_tuple(stats.host_used_bytes, stats.host_cached_bytes, to_python(stats.device));
}

// Tuples in the order of the fields in winnow._plan.
nb::tuple describe_plan(const Plan& plan) {
  constexpr const char* kPlaces[] = {"cpu", "cuda", "host"};
  const auto transfers = [](const std::vector<PlannedTransfer>& planned) {
    nb::list list;
    for (const auto& [value, bytes] : planned) list.append(nb::make_tuple(to_str(value), bytes));
    return list;
  };
  nb::list nodes, segments;
  for (const PlannedNode& node : plan.nodes)
    nodes.append(nb::make_tuple(to_str(node.name), to_str(node.op),
                                kPlaces[static_cast<int>(node.place)], readable(node.reason),
                                node.region, node.depth, node.executions, to_list(node.inputs),
                                to_list(node.outputs), to_list(node.sources)));
  for (const PlannedSegment& segment : plan.segments) {
    nb::list launches;
    for (const PlannedLaunch& launch : segment.launches)
      launches.append(nb::make_tuple(to_str(launch.kernel), to_list(launch.nodes)));
    segments.append(nb::make_tuple(transfers(segment.uploads), launches,
                                   transfers(segment.downloads), segment.arena_bytes,
                                   to_str(segment.wait_node), readable(segment.wait_reason)));
  }
  return nb::make_tuple(nodes, segments, plan.replayable, readable(plan.incomplete));
}

// Every call into the library that takes a lock releases the GIL, since the log needs it.
class BoundSession {
 public:
  // `source` is a path, or with `folder` given, the model itself.
  BoundSession(const nb::bytes& source, nb::handle folder, const nb::dict& options)
      : session(load(source, folder, to_session_options(options))) {}

  nb::list run(nb::handle names, const nb::dict& feeds, RunControl* control) {
    const std::vector<std::size_t> wanted = output_positions(names);
    std::vector<Value> outputs;
    if (any_on_gpu(feeds)) {
      const Enqueued enqueued = start(feeds, nb::none(), nb::dict(), false, control);
      for (Tensor& output : without_gil([&] { return enqueued.run.download(); }))
        outputs.emplace_back(std::move(output));
    } else {
      outputs = with_room([&] {
        return RunControl::Scope(control).run(session, to_inputs(feeds, inputs_and_initializers));
      });
    }
    nb::list results;
    if (wanted.empty())
      for (const Value& output : outputs) results.append(to_python(output));
    for (const std::size_t position : wanted) results.append(to_python(outputs[position]));
    return results;
  }

  nb::object enqueue(const nb::dict& feeds, nb::handle stream, const nb::dict& outputs, bool strict,
                     RunControl* control) {
    return to_python(start(feeds, stream, outputs, strict, control));
  }

  nb::tuple plan(const nb::dict& feeds, const std::string& device) const {
    const std::vector<NamedValue> inputs = to_inputs(feeds, inputs_and_initializers);
    return describe_plan(without_gil([&] { return session.plan(inputs, device); }));
  }

  void trim() {
    without_gil([&] {
      lent_->drop_all();
      session.trim();
    });
  }

  const Session session;
  const std::vector<PortInfo> inputs_and_initializers = feedable_ports(session);

 private:
  static Session load(const nb::bytes& source, nb::handle folder, const SessionOptions& options) {
    return without_gil([&, open = opener(source, folder)] { return open(options); });
  }

  static bool any_on_gpu(const nb::dict& feeds) {
    for (const auto [name, object] : feeds)
      if (is_on_gpu(object)) return true;
    return false;
  }

  std::size_t output_position(const std::string& name) const {
    const std::vector<PortInfo>& ports = session.outputs();
    for (std::size_t i = 0; i < ports.size(); ++i)
      if (ports[i].name == name) return i;
    std::string known;
    for (const PortInfo& port : ports)
      known += fmt::format("{}'{}'", known.empty() ? "" : ", ", port.name);
    throw InvalidArgument(fmt::format("the model has no output '{}'; it has {}", name, known));
  }

  std::vector<std::size_t> output_positions(nb::handle names) const {
    std::vector<std::size_t> positions;
    if (names.is_none()) return positions;
    if (nb::isinstance<nb::str>(names))
      throw InvalidArgument("output_names must be a list or None");
    for (const nb::handle name : names) positions.push_back(output_position(to_text(name)));
    return positions;
  }

  // Outputs that are kept only for their consumers' streams must not make a run fail.
  template <typename Work>
  std::invoke_result_t<Work> with_room(const Work& work) {
    try {
      return work();
    } catch (const LimitExceeded&) {
      if (!lent_->drop_all()) throw;
    } catch (const ResourceExhausted&) {
      if (!lent_->drop_all()) throw;
    }
    return work();
  }

  Enqueued start(const nb::dict& feeds, nb::handle given_stream, const nb::dict& outputs,
                 bool strict, RunControl* control) {
    const int gpu = session.device_index();
    const Stream stream = Stream::from(given_stream);
    lent_->collect(stream.handle);
    std::vector<Feed> inputs;
    for (const auto [key, object] : feeds) {
      const std::string name = to_text(key);
      if (!is_on_gpu(object)) {
        inputs.push_back({name, to_input(key, object, inputs_and_initializers).value});
        continue;
      }
      const CudaTensor tensor =
          import_named("input", name, object, gpu, stream.handle, Access::kRead);
      inputs.push_back({name, tensor});
    }
    const RunControl::Scope scope(control);
    EnqueueOptions options{.stream = stream.handle, .strict = strict, .run = scope.options()};
    for (const auto [key, object] : outputs) {
      const std::string name = to_text(key);
      const std::size_t position = output_position(name);
      const CudaTensor buffer =
          import_named("output", name, object, gpu, stream.handle, Access::kWrite);
      const DType declared = session.outputs()[position].type.element;
      if (declared != DType::kUndefined && declared != buffer.type)
        throw InvalidArgument(fmt::format("output '{}' is {}, but its buffer holds {}", name,
                                          dtype_name(declared), dtype_name(buffer.type)));
      options.outputs.push_back({name, buffer.data,
                                 element_count(buffer.extents) * dtype_size(buffer.type),
                                 buffer.owner});
    }
    PendingRun run =
        without_gil([&] { return with_room([&] { return session.enqueue(inputs, options); }); });
    return {stream, gpu, std::move(run), lent_};
  }

  std::shared_ptr<LentOutputs> lent_ = std::make_shared<LentOutputs>(session.device_index());
};

std::optional<std::string> read_path(const nb::dict& given, const char* name) {
  if (!given.contains(name) || given[name].is_none()) return std::nullopt;
  return nb::cast<nb::bytes>(given[name]).c_str();
}

}  // namespace

SessionOptions to_session_options(const nb::dict& given) {
  SessionOptions options{.log = log_to_python};
  read(given, "device", options.device);
  read(given, "threads", options.threads);
  read(given, "map_weights", options.map_weights);
  read(given, "tf32", options.tf32);
  read(given, "overridable", options.overridable);
  read(given, "host_memory", options.limits.host_bytes);
  read(given, "device_memory", options.limits.device_bytes);
  read(given, "max_rank", options.limits.rank);
  read(given, "max_nodes", options.limits.nodes);
  read(given, "max_nesting", options.limits.graph_nesting);
  read(given, "max_function_depth", options.limits.function_depth);
  read(given, "reference_kernels", options.reference_kernels);
  read(given, "rewrites", options.rewrites);
  read(given, "fusion", options.fusion);
  read(given, "cuda_graphs", options.cuda_graphs);
  read(given, "separate_buffers", options.separate_buffers);
  read(given, "tuning", options.tuning);
  options.kernel_cache = read_path(given, "kernel_cache");
  options.dump_kernels = read_path(given, "dump_kernels").value_or("");

  const Pool* pool = nullptr;
  read(given, "pool", pool);
  if (pool != nullptr) options.pool = pool->pool;

  const Runtime* runtime = nullptr;
  read(given, "runtime", runtime);
  if (runtime != nullptr) options.runtime = *runtime;

  nb::dict weights;
  read(given, "device_weights", weights);
  const int gpu = chosen_gpu(options, pool);
  for (const auto [key, object] : weights) {
    const std::string name = to_text(key);
    options.device_weights[name] =
        import_named("weight", name, object, gpu, nullptr, Access::kRead);
  }
  // Runs use streams of their own, which no producer has been told about.
  if (!weights.empty()) without_gil([&] { wait_for_stream(gpu, nullptr); });
  return options;
}

std::function<Session(const SessionOptions&)> opener(const nb::bytes& source, nb::handle folder) {
  const std::string_view text(source.c_str(), source.size());
  if (folder.is_none())
    return [path = std::string(text)](const auto& options) { return Session(path, options); };
  return [text, owner = hold(source), where = to_path(folder)](const auto& options) {
    return Session::from_bytes(text, options, where);
  };
}

std::vector<PortInfo> feedable_ports(const Session& session) {
  std::vector<PortInfo> ports = session.inputs();
  ports.insert(ports.end(), session.initializer_inputs().begin(),
               session.initializer_inputs().end());
  return ports;
}

const Session& session_of(nb::handle bound) { return nb::cast<const BoundSession&>(bound).session; }

void bind_session(nb::module_& module) {
  module.def("numpy_dtype", [](std::uint8_t number) { return numpy_dtype(DType{number}); });

  nb::class_<Runtime>(module, "Runtime")
      .def("__init__",
           [](Runtime* self, int threads, std::int64_t host_bytes, std::int64_t device_bytes) {
             new (self) Runtime({threads, host_bytes, device_bytes});
           })
      .def("memory",
           [](const Runtime& self) {
             return describe_memory(without_gil([&] { return self.memory(); }));
           })
      .def("trim", [](const Runtime& self) { without_gil([&] { self.trim(); }); });

  using Self = BoundSession;
  nb::class_<Self>(module, "Session")
      .def(nb::init<const nb::bytes&, nb::handle, const nb::dict&>(), "source"_a, "folder"_a.none(),
           "options"_a)
      .def("inputs", [](const Self& self) { return describe_ports(self.inputs_and_initializers); })
      .def("outputs", [](const Self& self) { return describe_ports(self.session.outputs()); })
      .def("device_index", [](const Self& self) { return self.session.device_index(); })
      .def("device_name", [](const Self& self) { return self.session.device_name(); })
      .def("run", &Self::run, "names"_a.none(), "feeds"_a, "control"_a.none())
      .def("enqueue", &Self::enqueue, "feeds"_a, "stream"_a.none(), "outputs"_a, "strict"_a,
           "control"_a.none())
      .def("plan", &Self::plan)
      .def("trim", &Self::trim)
      .def("analyze_batching",
           [](const Self& self) {
             const Batching batching = without_gil([&] { return analyze_batching(self.session); });
             const Error cause = batching.obstacle.value_or(InvalidModel(""));
             return nb::make_tuple(batching.rows_are_independent(), readable(cause.what()),
                                   readable(cause.node()));
           })
      .def("warm_up",
           [](const Self& self, const std::map<std::string, Extents>& shapes, int concurrency,
              const nb::dict& values) {
             const std::vector<NamedValue> given = to_inputs(values, self.inputs_and_initializers);
             without_gil([&] { self.session.warm_up(shapes, concurrency, given); });
           })
      .def("unseen_errors",
           [](const Self& self) {
             return without_gil([&] { return self.session.unseen_errors(); });
           })
      .def("memory", [](const Self& self) {
        return describe_memory(without_gil([&] { return self.session.memory(); }));
      });
}

}  // namespace winnow::python
