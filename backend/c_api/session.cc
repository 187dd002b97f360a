#include "backend/c_api/values.h"
#include "winnow/batching.h"

using namespace winnow;
using namespace winnow::c_api;

struct winnow_pool {
  GpuPool pool;
};

struct winnow_runtime {
  Runtime runtime;
};

struct winnow_cancel {
  std::atomic<bool> cancelled = false;
};

// The outputs' names, which results share with their session so that they can outlive it.
using Names = std::shared_ptr<const std::vector<PortInfo>>;

struct winnow_session {
  explicit winnow_session(Session loaded) : session(std::move(loaded)) {
    for (const PortInfo& port : session.inputs()) inputs.push_back(view_of(port, storage));
    for (const PortInfo& port : session.outputs()) outputs.push_back(view_of(port, storage));
    for (const PortInfo& port : session.initializer_inputs())
      initializer_inputs.push_back(view_of(port, storage));
  }

  Session session;
  Names names = std::make_shared<std::vector<PortInfo>>(session.outputs());
  std::string device_name = session.device_name();
  Storage storage;
  std::vector<winnow_port> inputs, outputs, initializer_inputs;
};

struct winnow_outputs {
  template <typename Output>
  winnow_outputs(std::vector<Output> outputs, Names ports) : names(std::move(ports)) {
    for (const Output& output : storage.keep(std::move(outputs))) {
      values.push_back(view_of(output, storage));
      values.back().name = (*names)[values.size() - 1].name.c_str();
    }
  }

  Names names;
  Storage storage;
  std::vector<winnow_value> values;
};

struct winnow_run {
  PendingRun pending;
  winnow_outputs outputs;
};

namespace {

struct OwnedPlan : winnow_plan {
  Storage storage;
};

template <typename T>
void set_unless_zero(T& option, T given) {
  if (given != 0) option = given;
}

void apply_switches(uint32_t switches, SessionOptions& options) {
  if (switches >= 2 * WINNOW_TF32)
    throw invalid("switches {:#x} holds one that winnow {} does not have", switches, version());
  options.reference_kernels = (switches & WINNOW_REFERENCE_KERNELS) != 0;
  options.rewrites = (switches & WINNOW_NO_REWRITES) == 0;
  options.fusion = (switches & WINNOW_NO_FUSION) == 0;
  options.cuda_graphs = (switches & WINNOW_NO_CUDA_GRAPHS) == 0;
  options.separate_buffers = (switches & WINNOW_SEPARATE_BUFFERS) != 0;
  options.tf32 = (switches & WINNOW_TF32) != 0;
}

SessionOptions to_options(const winnow_session_options* from) {
  const winnow_session_options given = read_versioned(from, "the session's options");
  SessionOptions options{.device = text_or(given.device, "auto"), .threads = given.threads};
  apply_switches(given.switches, options);
  options.map_weights = given.map_weights != 0;
  if (given.kernel_cache != nullptr) options.kernel_cache = given.kernel_cache;
  options.dump_kernels = text_or(given.dump_kernels, "");
  if (given.pool != nullptr) options.pool = given.pool->pool;
  if (given.runtime != nullptr) options.runtime = given.runtime->runtime;
  if (given.log != nullptr)
    options.log = [log = given.log, data = given.log_user_data](LogLevel level,
                                                                std::string_view message) {
      log(data, static_cast<winnow_log_level>(level), std::string(message).c_str());
    };

  Limits& limits = options.limits;
  set_unless_zero(limits.host_bytes, given.max_host_bytes);
  set_unless_zero(limits.device_bytes, given.max_device_bytes);
  set_unless_zero(limits.nodes, given.max_nodes);
  set_unless_zero(limits.rank, given.max_rank);
  set_unless_zero(limits.graph_nesting, given.max_graph_nesting);
  set_unless_zero(limits.function_depth, given.max_function_depth);

  for (const char* name : array(given.overridable, given.overridable_count, "overridable"))
    options.overridable.emplace_back(required(name, "a name in overridable"));
  for (const winnow_value& weight :
       array(given.device_weights, given.device_weight_count, "device_weights")) {
    const char* name = required(weight.name, "a device weight's name");
    if (weight.kind != WINNOW_CUDA_TENSOR) throw invalid("weight '{}' must be a CUDA tensor", name);
    options.device_weights[name] = to_cuda_tensor(weight);
  }
  for (const winnow_custom_op* op : array(given.custom_ops, given.custom_op_count, "custom_ops"))
    options.custom_ops.push_back(to_custom_op(op));
  for (const auto& [name, value] : array(given.tuning, given.tuning_count, "tuning"))
    options.tuning[required(name, "a name in tuning")] = value;
  return options;
}

// One run's options, and its statistics on their way back.
class RunScope {
 public:
  explicit RunScope(const winnow_run_options* given)
      : given_(read_versioned(given, "the run's options")) {
    if (given_.timeout_ns < 0) throw invalid("timeout_ns is {}", given_.timeout_ns);
    report();  // Refuses a bad struct_size before the run has any effect.
  }

  RunOptions options() {
    RunOptions options{.cancel = given_.cancel != nullptr ? &given_.cancel->cancelled : nullptr,
                       .stats = &stats_};
    if (given_.timeout_ns == 0) return options;
    const auto now = std::chrono::steady_clock::now();
    options.deadline =
        now + std::min(std::chrono::nanoseconds(given_.timeout_ns), decltype(now)::max() - now);
    return options;
  }

  void report() const {
    if (given_.stats == nullptr) return;
    write_versioned(given_.stats, {0, stats_.gpu_nodes, stats_.cpu_nodes, stats_.launches,
                                   stats_.waits, stats_.replayed, stats_.cuda_graph});
  }

 private:
  winnow_run_options given_;
  RunStats stats_;
};

void report(const MemoryStats& stats, winnow_memory_stats* destination) {
  write_versioned(destination,
                  {0, stats.host_used_bytes, stats.host_cached_bytes, stats.device.used_bytes,
                   stats.device.peak_bytes, stats.device.reserved_bytes});
}

const Session& loaded(const winnow_session* session) {
  return required(session, "session")->session;
}

template <typename T>
const T* element(const std::vector<T>& items, std::size_t index) {
  return index < items.size() ? &items[index] : nullptr;
}

}  // namespace

const char* winnow_version() { return version().data(); }
int winnow_gpu_count() { return gpu_count(); }

const winnow_value* winnow_outputs_get(const winnow_outputs* outputs, size_t index) {
  return outputs != nullptr ? element(outputs->values, index) : nullptr;
}

void winnow_outputs_release(winnow_outputs* outputs) { delete outputs; }

winnow_status winnow_pool_create(int device, int64_t limit_bytes, winnow_pool** pool,
                                 winnow_error** error) {
  return create(pool, error, [&] { return new winnow_pool{GpuPool(device, limit_bytes)}; });
}

winnow_status winnow_pool_memory(const winnow_pool* pool, winnow_memory_stats* stats,
                                 winnow_error** error) {
  return guarded(error, [&] { report({.device = required(pool, "pool")->pool.stats()}, stats); });
}

winnow_status winnow_pool_trim(const winnow_pool* pool, winnow_error** error) {
  return guarded(error, [&] { required(pool, "pool")->pool.trim(); });
}

void winnow_pool_release(winnow_pool* pool) { delete pool; }

winnow_status winnow_runtime_create(const winnow_runtime_options* options, winnow_runtime** runtime,
                                    winnow_error** error) {
  return create(runtime, error, [&] {
    const winnow_runtime_options given = read_versioned(options, "the runtime's options");
    return new winnow_runtime{
        Runtime({given.threads, given.max_host_bytes, given.max_device_bytes})};
  });
}

winnow_status winnow_runtime_memory(const winnow_runtime* runtime, winnow_memory_stats* stats,
                                    winnow_error** error) {
  return guarded(error, [&] { report(required(runtime, "runtime")->runtime.memory(), stats); });
}

winnow_status winnow_runtime_trim(const winnow_runtime* runtime, winnow_error** error) {
  return guarded(error, [&] { required(runtime, "runtime")->runtime.trim(); });
}

void winnow_runtime_release(winnow_runtime* runtime) { delete runtime; }

winnow_status winnow_session_create(const char* path, const winnow_session_options* options,
                                    winnow_session** session, winnow_error** error) {
  return create(session, error, [&] {
    return new winnow_session(Session(required(path, "path"), to_options(options)));
  });
}

winnow_status winnow_session_create_from_bytes(const void* model, size_t size, const char* folder,
                                               const winnow_session_options* options,
                                               winnow_session** session, winnow_error** error) {
  return create(session, error, [&] {
    const std::string_view bytes(static_cast<const char*>(required(model, "model")), size);
    return new winnow_session(Session::from_bytes(bytes, to_options(options), text_or(folder)));
  });
}

void winnow_session_release(winnow_session* session) { delete session; }

const winnow_port* winnow_session_input(const winnow_session* session, size_t index) {
  return session != nullptr ? element(session->inputs, index) : nullptr;
}

const winnow_port* winnow_session_output(const winnow_session* session, size_t index) {
  return session != nullptr ? element(session->outputs, index) : nullptr;
}

const winnow_port* winnow_session_initializer_input(const winnow_session* session, size_t index) {
  return session != nullptr ? element(session->initializer_inputs, index) : nullptr;
}

int winnow_session_device_index(const winnow_session* session) {
  return session != nullptr ? session->session.device_index() : -1;
}

const char* winnow_session_device_name(const winnow_session* session) {
  return session != nullptr ? session->device_name.c_str() : "";
}

winnow_status winnow_session_check_batching(const winnow_session* session, winnow_error** error) {
  return guarded(error, [&] {
    if (const std::optional<InvalidModel> obstacle = analyze_batching(loaded(session)).obstacle)
      throw InvalidModel(*obstacle);
  });
}

winnow_status winnow_session_warm_up(const winnow_session* session, const winnow_value* shapes,
                                     size_t count, int concurrency, winnow_error** error) {
  return winnow_session_warm_up_with(session, shapes, count, nullptr, 0, concurrency, error);
}

winnow_status winnow_session_warm_up_with(const winnow_session* session, const winnow_value* shapes,
                                          size_t count, const winnow_value* values,
                                          size_t value_count, int concurrency,
                                          winnow_error** error) {
  return guarded(error, [&] {
    std::map<std::string, Extents> named;
    for (const winnow_value& shape : array(shapes, count, "shapes"))
      named[required(shape.name, "a shape's name")] = to_extents(shape.extents, shape.rank);
    loaded(session).warm_up(named, concurrency, to_inputs(values, value_count));
  });
}

winnow_status winnow_session_unseen_errors(const winnow_session* session, int64_t* count,
                                           winnow_error** error) {
  return guarded(error, [&] { *required(count, "count") = loaded(session).unseen_errors(); });
}

winnow_status winnow_session_memory(const winnow_session* session, winnow_memory_stats* stats,
                                    winnow_error** error) {
  return guarded(error, [&] { report(loaded(session).memory(), stats); });
}

winnow_status winnow_session_trim(const winnow_session* session, winnow_error** error) {
  return guarded(error, [&] { loaded(session).trim(); });
}

winnow_status winnow_cancel_create(winnow_cancel** cancel, winnow_error** error) {
  return create(cancel, error, [] { return new winnow_cancel; });
}

void winnow_cancel_set(winnow_cancel* cancel, bool cancelled) {
  if (cancel != nullptr) cancel->cancelled = cancelled;
}

void winnow_cancel_release(winnow_cancel* cancel) { delete cancel; }

winnow_status winnow_session_run(const winnow_session* session, const winnow_value* inputs,
                                 size_t count, const winnow_run_options* options,
                                 winnow_outputs** outputs, winnow_error** error) {
  return create(outputs, error, [&] {
    RunScope scope(options);
    std::vector<Value> values = loaded(session).run(to_inputs(inputs, count), scope.options());
    scope.report();
    return new winnow_outputs(std::move(values), session->names);
  });
}

winnow_status winnow_session_enqueue(const winnow_session* session, const winnow_value* inputs,
                                     size_t count, const winnow_enqueue_options* options,
                                     winnow_run** run, winnow_error** error) {
  return create(run, error, [&] {
    const winnow_enqueue_options given = read_versioned(options, "the options of enqueue");
    RunScope scope(given.run);
    EnqueueOptions how{.stream = given.stream, .strict = given.strict != 0, .run = scope.options()};
    for (const auto& [name, data, bytes] : array(given.buffers, given.buffer_count, "buffers"))
      how.outputs.push_back({required(name, "a buffer's name"), data, bytes});
    const PendingRun pending = loaded(session).enqueue(to_feeds(inputs, count), how);
    scope.report();

    std::vector<CudaTensor> tensors;
    for (const CudaOutput& output : pending.outputs()) tensors.push_back(output.tensor);
    winnow_outputs outputs(std::move(tensors), session->names);
    for (std::size_t i = 0; i < outputs.values.size(); ++i)
      outputs.values[i].actual_extents = pending.outputs()[i].actual_extents;
    return new winnow_run{pending, std::move(outputs)};
  });
}

const winnow_outputs* winnow_run_outputs(const winnow_run* run) {
  return run != nullptr ? &run->outputs : nullptr;
}

winnow_status winnow_run_ready(const winnow_run* run, bool* ready, winnow_error** error) {
  return guarded(error, [&] { *required(ready, "ready") = required(run, "run")->pending.ready(); });
}

winnow_status winnow_run_wait(const winnow_run* run, winnow_outputs** outputs,
                              winnow_error** error) {
  if (outputs == nullptr) return guarded(error, [&] { required(run, "run")->pending.wait(); });
  return create(outputs, error, [&] {
    required(run, "run");
    return new winnow_outputs(run->pending.wait(), run->outputs.names);
  });
}

winnow_status winnow_run_download(const winnow_run* run, winnow_outputs** outputs,
                                  winnow_error** error) {
  return create(outputs, error, [&] {
    required(run, "run");
    return new winnow_outputs(run->pending.download(), run->outputs.names);
  });
}

void winnow_run_release(winnow_run* run) { delete run; }

winnow_status winnow_session_plan(const winnow_session* session, const winnow_value* inputs,
                                  size_t count, const char* device, winnow_plan** plan,
                                  winnow_error** error) {
  return create(plan, error, [&] {
    Storage storage;
    const Plan& made =
        storage.keep(loaded(session).plan(to_inputs(inputs, count), text_or(device)));
    return new OwnedPlan{view_of(made, storage), std::move(storage)};
  });
}

void winnow_plan_release(winnow_plan* plan) { delete static_cast<OwnedPlan*>(plan); }
