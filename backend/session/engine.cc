#include "backend/session/engine.h"

#include <algorithm>
#include "backend/runtime/usable_gpu.h"

#include "backend/executor/profile_range.h"
#include "backend/session/describing_runner.h"
#include "backend/session/device_runner.h"
#include "backend/session/given_outputs.h"
#include "backend/session/inputs.h"
#include "backend/session/plan_report.h"
#include "core/elements.h"

namespace winnow {
namespace {

using DeviceKind = DeviceChoice::Kind;

const RunOptions kDefaultRun;

// One to trace, one to replay, and one to build the graphs.
constexpr int kWarmUpRuns = 3;

std::optional<Registry> with_custom_ops(const std::vector<CustomOp>& ops) {
  if (ops.empty()) return std::nullopt;
  Registry registry = Registry::builtin();
  for (const CustomOp& op : ops) registry.add(op);
  return registry;
}

std::vector<PortInfo> describe_ports(const std::vector<Port>& ports) {
  std::vector<PortInfo> described;
  for (const Port& port : ports)
    described.push_back({port.name, port.type, !port.default_value && !port.type.optional});
  return described;
}

// The caller may write to an output, so none may share elements with an input or a weight.
void unshare(Value& value, HostPool& memory) {
  if (value.kind() == ValueKind::kTensor && !is_sole_owner(value)) {
    Tensor copy = memory.allocate(value.tensor().type(), value.tensor().extents());
    copy_elements(value.tensor(), 0, copy, 0, copy.size());
    value = std::move(copy);
  } else if (value.kind() == ValueKind::kSequence) {
    Sequence sequence = value.sequence();
    value = {};
    for (Value& item : sequence.items) unshare(item, memory);
    value = std::move(sequence);
  }
}

}  // namespace

Engine::Engine(const ModelLoader& load, const SessionOptions& options, const Engine* sibling)
    : options_(with_limits_of_runtime(options)),
      device_(DeviceChoice::parse(options.device)),
      runtime_(sibling != nullptr ? sibling->runtime_ : runtime_for(options)),
      gpu_(sibling != nullptr ? sibling->gpu_ : choose_gpu()),
      own_registry_(with_custom_ops(options_.custom_ops)),
      program_(make_program(prepare_model(load, options_, registry_, cpu_resources(kDefaultRun)),
                            gpu_ != nullptr, registry_, cpu_resources(kDefaultRun))),
      executor_(program_, options_, gpu_.get()),
      inputs_(describe_ports(program_.model().inputs)),
      outputs_(describe_ports(program_.model().outputs)),
      unseen_errors_(sibling != nullptr ? sibling->unseen_errors_
                                        : std::make_shared<std::atomic<int64_t>>()),
      contexts_(gpu_.get(), host_memory_, [this](const UnseenErrors& errors) { report(errors); }) {
  adopt_device_weights();
  host_memory_.trim();
  if (!options_.log) return;
  options_.log(LogLevel::kInfo,
               fmt::format("loaded {} nodes for {}", program_.partition().nodes.size(),
                           gpu_ ? gpu_->name() : "the CPU"));
}

SessionOptions Engine::with_limits_of_runtime(SessionOptions options) {
  if (!options.runtime) return options;
  const RuntimeOptions& shared = options.runtime->state_->options();
  options.threads = shared.threads;
  options.limits.host_bytes = shared.host_bytes;
  options.limits.device_bytes = shared.device_bytes;
  return options;
}

std::shared_ptr<Runtime::State> Engine::runtime_for(const SessionOptions& options) {
  if (options.runtime) return options.runtime->state_;
  return Runtime({options.threads, options.limits.host_bytes, options.limits.device_bytes}).state_;
}

std::shared_ptr<Gpu> Engine::choose_gpu() const {
  if (device_.kind == DeviceKind::kCpu) return nullptr;
  if (options_.pool) return options_.pool->gpu_;
  if (device_.kind == DeviceKind::kCuda) return runtime_->gpu(device_.index);
  const auto [index, why_none] = find_usable_gpu();
  if (index) return runtime_->gpu(*index);
  if (options_.log) options_.log(LogLevel::kWarning, why_none + ", so the model runs on the CPU");
  return nullptr;
}

void Engine::adopt_device_weights() {
  const std::vector<Port>& ports = program_.model().inputs;
  for (const auto& weight : options_.device_weights) {
    const std::string& name = weight.first;
    if (!gpu_) throw error<DeviceError>("weight '{}' is on a GPU, but the session has none", name);
    const auto port = std::find_if(ports.begin(), ports.end(), [&](const Port& candidate) {
      return candidate.name == name && candidate.default_value;
    });
    if (port == ports.end()) throw invalid("the model has no initializer '{}'", name);
    const NamedValue given{name, describe_device_tensor(name, weight.second)};
    match_inputs({&*port, 1}, {&given, 1}, options_.limits.rank);
    device_weights_[port - ports.begin()] = given.value;
  }
}

void Engine::report(const UnseenErrors& errors) {
  *unseen_errors_ += errors.count;
  if (!options_.log) return;
  options_.log(LogLevel::kWarning,
               errors.count == 1
                   ? "a run that nobody waited for failed: " + errors.message
                   : fmt::format("{} runs that nobody waited for failed, the last with: {}",
                                 errors.count, errors.message));
}

CpuResources Engine::cpu_resources(const RunOptions& options) {
  return {threads_, host_memory_, options, options_.reference_kernels, options_.limits.rank};
}

Request Engine::make_request(const std::vector<NamedValue>& inputs, const RunOptions& options) {
  const std::vector<Port>& ports = program_.model().inputs;
  Request request{.cpu = cpu_resources(options),
                  .inputs = match_inputs(ports, inputs, options_.limits.rank),
                  .by_size = device_.kind == DeviceKind::kAuto};
  for (const auto& [position, weight] : device_weights_) {
    if (request.inputs[position] != &*ports[position].default_value) continue;
    request.on_device.resize(ports.size());
    request.on_device[position] = true;
    request.inputs[position] = &weight;
  }
  return request;
}

std::vector<Value> Engine::run(const std::vector<NamedValue>& inputs, const RunOptions& options) {
  Request request = make_request(inputs, options);
  std::vector<Value> outputs = run(request, *contexts_.take());
  if (options.stats != nullptr) *options.stats = request.stats;
  return outputs;
}

std::vector<Value> Engine::run(Request& request, Context& context) {
  const ProfileRange range("winnow run");
  const std::span<const Tensor> given = request.cpu.run.outputs;
  if (!given.empty()) check_given_outputs(outputs_, request);
  std::vector<Value> outputs =
      gpu_ ? run_on_gpu(request, context) : run_on_cpu(request, context.frame);
  fill_given_outputs(outputs_, given, outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    if (given.empty() || !is_given(given[i])) unshare(outputs[i], host_memory_);
  for (const Value& output : outputs) HostPool::hand_over(output);
  return outputs;
}

std::vector<Value> Engine::run_on_cpu(Request& request, Frame& frame) {
  const Graph& graph = program_.model().main;
  Interpreter interpreter(program_, frame, request.cpu, request.stats);
  interpreter.observe_with(request.observer);
  for (std::size_t i = 0; i < graph.inputs.size(); ++i)
    frame.slots[graph.inputs[i]].borrowed = request.inputs[i];
  interpreter.run(program_.main());
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ValueId id : graph.outputs) {
    // Only the last can be moved without looking for a later output of the same value.
    const bool is_last = outputs.size() + 1 == graph.outputs.size();
    std::optional<Value>& value = interpreter.slot(id).host;
    outputs.push_back(is_last ? *std::exchange(value, std::nullopt) : Value(*value));
  }
  interpreter.release(program_.main().leftovers);
  return outputs;
}

std::vector<Value> Engine::run_on_gpu(Request& request, Context& context) {
  const DeviceScope scope(gpu_->index());
  context.queue->start_run(std::nullopt, request.queue_observer);
  DeviceRunner runner(request, context, options_);
  executor_.run(request, context.path, runner);
  return runner.take_outputs();
}

void Engine::warm_up(const std::map<std::string, Extents>& shapes, int concurrency,
                     const std::vector<NamedValue>& values) {
  const std::vector<NamedValue> inputs =
      zero_inputs(program_.model().inputs, shapes, values, host_memory_);
  std::vector<ContextPool::Lease> contexts;
  for (int i = 0; i < concurrency; ++i) {
    Context& context = *contexts.emplace_back(contexts_.take());
    for (int repeat = 0; repeat < (gpu_ ? kWarmUpRuns : 1); ++repeat) {
      Request request = make_request(inputs, kDefaultRun);
      try {
        run(request, context);
      } catch (const InvalidArgument&) {
        context.frame = {};  // Zeros need not suit the model, and on the GPU the work is done.
      }
    }
  }
}

Plan Engine::plan(const std::vector<NamedValue>& inputs, const std::string& device) {
  const DeviceKind own = gpu_ ? device_.kind : DeviceKind::kCpu;
  const DeviceKind kind = device.empty() ? own : DeviceChoice::parse(device).kind;
  if (kind == DeviceKind::kCpu || gpu_) return plan(program_, executor_, inputs, kind);
  const Program for_gpu =
      make_program(program_.model(), true, registry_, cpu_resources(kDefaultRun));
  return plan(for_gpu, GpuExecutor(for_gpu, options_, nullptr), inputs, kind);
}

Plan Engine::plan(const Program& program, const GpuExecutor& executor,
                  const std::vector<NamedValue>& inputs, DeviceKind kind) {
  Plan plan;
  PlanReport report(program, kind != DeviceKind::kCpu, plan);
  if (kind == DeviceKind::kCpu) return plan;

  Request request = make_request(inputs, kDefaultRun);
  request.by_size = kind == DeviceKind::kAuto;
  request.observer = &report;
  DescribingRunner runner(request, plan);
  std::optional<DeviceScope> scope;
  if (gpu_) scope.emplace(gpu_->index());
  try {
    executor.describe(request, runner);
  } catch (const InvalidArgument& error) {
    plan.incomplete = runner.lacked_stand_in()
                          ? "the rest depends on values that these inputs do not give"
                          : error.what();
  }
  return plan;
}

MemoryStats Engine::memory() {
  contexts_.sweep();
  return {host_memory_.used_bytes(), host_memory_.cached_bytes(),
          gpu_ ? gpu_->memory() : PoolStats{}};
}

int64_t Engine::unseen_errors() {
  contexts_.sweep();
  return *unseen_errors_;
}

void Engine::trim() {
  contexts_.clear();
  executor_.forget_traces();
  host_memory_.trim();
  if (gpu_) gpu_->trim();
}

void expect_address(const std::string& name, const CudaTensor& tensor) {
  if (tensor.data == nullptr || alignment_of(tensor.data) < dtype_size(tensor.type))
    throw invalid("'{}': {} is no address for elements of type {}", name, tensor.data, tensor.type);
}

Value describe_device_tensor(const std::string& name, const CudaTensor& tensor) {
  Tensor described(tensor.type, tensor.extents, tensor.data, tensor.owner);
  if (tensor.type == DType::kString) throw invalid("'{}': strings cannot be on the GPU", name);
  if (described.size() > 0) expect_address(name, tensor);
  return described;
}

}  // namespace winnow
