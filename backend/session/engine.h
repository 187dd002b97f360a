// What a Session is a handle to.
#pragma once

#include <memory>
#include <vector>

#include "backend/runtime/device_choice.h"
#include "backend/session/context_pool.h"
#include "backend/session/prepare_model.h"
#include "backend/session/runtime.h"

namespace winnow {

class Engine {
 public:
  // It shares the runtime, and so the limits, of a `sibling`.
  Engine(const ModelLoader& load, const SessionOptions& options, const Engine* sibling = nullptr);

  const std::vector<PortInfo>& inputs() const { return inputs_; }
  const std::vector<PortInfo>& outputs() const { return outputs_; }
  const Gpu* gpu() const { return gpu_.get(); }
  Gpu* gpu() { return gpu_.get(); }
  const SessionOptions& options() const { return options_; }
  const Registry& registry() const { return registry_; }
  const Program& program() const { return program_; }
  const std::shared_ptr<Gpu>& shared_gpu() const { return gpu_; }
  GpuExecutor& executor() { return executor_; }
  ContextPool& contexts() { return contexts_; }
  HostPool& host_memory() { return host_memory_; }

  // Checks the inputs. The request points into both arguments.
  Request make_request(const std::vector<NamedValue>& inputs, const RunOptions& options);

  std::vector<Value> run(const std::vector<NamedValue>& inputs, const RunOptions& options);
  std::vector<Value> run(Request& request, Context& context);
  void warm_up(const std::map<std::string, Extents>& shapes, int concurrency,
               const std::vector<NamedValue>& values);
  Plan plan(const std::vector<NamedValue>& inputs, const std::string& device);
  MemoryStats memory();
  int64_t unseen_errors();
  void trim();

 private:
  static SessionOptions with_limits_of_runtime(SessionOptions options);
  static std::shared_ptr<Runtime::State> runtime_for(const SessionOptions& options);
  std::shared_ptr<Gpu> choose_gpu() const;
  CpuResources cpu_resources(const RunOptions& options);
  Plan plan(const Program& program, const GpuExecutor& executor,
            const std::vector<NamedValue>& inputs, DeviceChoice::Kind kind);
  void adopt_device_weights();
  void report(const UnseenErrors& errors);
  std::vector<Value> run_on_cpu(Request& request, Frame& frame);
  std::vector<Value> run_on_gpu(Request& request, Context& context);

  const SessionOptions options_;
  const DeviceChoice device_;
  const std::shared_ptr<Runtime::State> runtime_;
  const std::shared_ptr<Gpu> gpu_;
  ThreadPool& threads_ = runtime_->threads();
  HostPool& host_memory_ = runtime_->host_memory();
  const std::optional<Registry> own_registry_;  // Only for custom ops.
  const Registry& registry_ = own_registry_ ? *own_registry_ : Registry::builtin();
  const Program program_;
  GpuExecutor executor_;
  std::vector<PortInfo> inputs_;
  std::vector<PortInfo> outputs_;
  std::map<std::size_t, Value> device_weights_;  // By the position of their input.
  const std::shared_ptr<std::atomic<int64_t>> unseen_errors_;
  ContextPool contexts_;
};

const std::shared_ptr<Engine>& engine_of(const Session& session);

// A device tensor as a Value, for checking its type and shape. Throws if it cannot be one.
Value describe_device_tensor(const std::string& name, const CudaTensor& tensor);

// Throws unless its elements can lie where it says.
void expect_address(const std::string& name, const CudaTensor& tensor);

}  // namespace winnow
