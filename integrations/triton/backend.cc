// What Triton calls: the backend has one runtime, a model has a session for each device, and the
// instances on a device share that session.
#include <map>
#include <mutex>

#include "integrations/triton/config.h"
#include "integrations/triton/instance.h"

namespace winnow::triton {
namespace {

void log_to_triton(void* /*user_data*/, winnow_log_level level, const char* message) {
  log(level == WINNOW_LOG_WARNING ? LogLevel::kWarning
      : level == WINNOW_LOG_INFO  ? LogLevel::kInfo
                                  : LogLevel::kVerbose,
      message);
}

struct Backend {
  explicit Backend(TRITONBACKEND_Backend* handle) : settings(read_settings(handle)) {
    winnow_runtime* created = nullptr;
    call(winnow_runtime_create, &settings.runtime, &created);
    runtime.reset(created);
  }

  const BackendSettings settings;
  Owned<winnow_runtime, winnow_runtime_release> runtime;
};

class Model {
 public:
  Model(TRITONBACKEND_Model* handle, const Backend& backend)
      : backend_(backend), source_(find_source(handle)) {
    is_batched_ = complete_config(handle, session_on(source_.first_device),
                                  backend.settings.default_max_batch_size);
  }

  // The pool outlives the model, and would keep its memory from the server's other backends.
  ~Model() {
    sessions_.clear();
    winnow_runtime_trim(backend_.runtime.get(), nullptr);
  }

  bool is_batched() const { return is_batched_; }

  const winnow_session* session_on(const std::string& device) {
    const std::lock_guard lock(mutex_);
    auto& session = sessions_[device];
    if (!session) {
      const winnow_session_options options{.struct_size = sizeof options,
                                           .device = device.c_str(),
                                           .log = log_to_triton,
                                           .runtime = backend_.runtime.get()};
      winnow_session* created = nullptr;
      call(winnow_session_create, source_.path.c_str(), &options, &created);
      session.reset(created);
    }
    return session.get();
  }

 private:
  const Backend& backend_;
  const ModelSource source_;
  bool is_batched_ = false;
  std::mutex mutex_;
  std::map<std::string, Owned<winnow_session, winnow_session_release>> sessions_;
};

// Null where initialising has failed.
template <typename State, typename Handle>
State* state_of(Handle* handle, Status (*get_state)(Handle*, void**)) {
  void* state = nullptr;
  check(get_state(handle, &state));
  return static_cast<State*>(state);
}

template <typename State, typename Handle>
void hand_over(std::unique_ptr<State> state, Handle* handle, Status (*set_state)(Handle*, void*)) {
  check(set_state(handle, state.get()));
  std::ignore = state.release();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

WINNOW_API Status TRITONBACKEND_Initialize(TRITONBACKEND_Backend* backend) {
  return guarded([&] {
    uint32_t major = 0, minor = 0;
    check(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != kApiMajor)
      throw Failure("winnow needs version 1 of Triton's backend API, not " + std::to_string(major),
                    ErrorCode::kUnsupported);
    hand_over(std::make_unique<Backend>(backend), backend, TRITONBACKEND_BackendSetState);
  });
}

WINNOW_API Status TRITONBACKEND_Finalize(TRITONBACKEND_Backend* backend) {
  return guarded([&] { delete state_of<Backend>(backend, TRITONBACKEND_BackendState); });
}

WINNOW_API Status TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model* model) {
  return guarded([&] {
    TRITONBACKEND_Backend* backend = nullptr;
    check(TRITONBACKEND_ModelBackend(model, &backend));
    hand_over(
        std::make_unique<Model>(model, *state_of<Backend>(backend, TRITONBACKEND_BackendState)),
        model, TRITONBACKEND_ModelSetState);
  });
}

WINNOW_API Status TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model* model) {
  return guarded([&] { delete state_of<Model>(model, TRITONBACKEND_ModelState); });
}

WINNOW_API Status TRITONBACKEND_ModelInstanceInitialize(TRITONBACKEND_ModelInstance* instance) {
  return guarded([&] {
    TRITONBACKEND_Model* handle = nullptr;
    InstanceKind kind{};
    int32_t gpu = 0;
    check(TRITONBACKEND_ModelInstanceModel(instance, &handle));
    check(TRITONBACKEND_ModelInstanceKind(instance, &kind));
    check(TRITONBACKEND_ModelInstanceDeviceId(instance, &gpu));
    Model& model = *state_of<Model>(handle, TRITONBACKEND_ModelState);
    hand_over(std::make_unique<Instance>(instance, model.session_on(device_of(kind, gpu)),
                                         model.is_batched()),
              instance, TRITONBACKEND_ModelInstanceSetState);
  });
}

WINNOW_API Status TRITONBACKEND_ModelInstanceFinalize(TRITONBACKEND_ModelInstance* instance) {
  return guarded([&] { delete state_of<Instance>(instance, TRITONBACKEND_ModelInstanceState); });
}

WINNOW_API Status TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* instance,
                                                     TRITONBACKEND_Request** requests,
                                                     uint32_t count) {
  return guarded([&] {
    state_of<Instance>(instance, TRITONBACKEND_ModelInstanceState)->execute({requests, count});
  });
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace winnow::triton
