// What a Session is a handle to.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "backend/device_choice.h"
#include "backend/executor/interpreter.h"
#include "backend/gpu/tracer.h"
#include "backend/plan_cache.h"
#include "backend/prepare_model.h"

namespace winnow {

class Engine {
 public:
  Engine(const ModelLoader& load, const SessionOptions& options);

  const std::vector<PortInfo>& inputs() const { return inputs_; }
  const std::vector<PortInfo>& outputs() const { return outputs_; }
  const Gpu* gpu() const { return gpu_.get(); }

  std::vector<Value> run(const std::vector<NamedValue>& inputs, const RunOptions& options);
  Plan plan(const std::vector<NamedValue>& inputs, const std::string& device);
  MemoryStats memory() const;
  void trim();

 private:
  // What one run in flight has to itself.
  struct Context {
    Frame frame;
    std::unique_ptr<Queue> queue;
  };

  // One call of run() or plan().
  struct Request {
    std::vector<const Value*> inputs;
    CpuResources cpu;
    RunStats stats;
    StepObserver* observer = nullptr;
    Plan* plan = nullptr;
  };

  CpuResources cpu_resources(const RunOptions& options);
  Request make_request(const std::vector<NamedValue>& inputs, const RunOptions& options);
  std::unique_ptr<Context> take_context();
  void give_back(std::unique_ptr<Context> context);

  Interpreter start(Request& request, Frame& frame);
  std::vector<Value> run_on_cpu(Request& request, Frame& frame);
  std::vector<Value> run_on_gpu(Request& request, Context& context);
  std::vector<Value> replay(const Replay& replay, Request& request, Queue& queue);
  Replay trace(Request& request, Context& context, const Weights& weights, bool by_size);

  bool is_keyed(std::size_t input, const Value& value) const;
  std::string plan_key(const Request& request) const;

  const SessionOptions options_;
  const DeviceChoice device_;
  const TuningValues tuning_;
  const std::shared_ptr<Gpu> gpu_;
  ThreadPool threads_;
  HostPool host_memory_;
  const Program program_;
  Weights weights_;
  std::vector<PortInfo> inputs_;
  std::vector<PortInfo> outputs_;
  PlanCache plans_;

  std::mutex contexts_mutex_;
  std::vector<std::unique_ptr<Context>> idle_contexts_;
};

}  // namespace winnow
