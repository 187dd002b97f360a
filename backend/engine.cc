#include "backend/engine.h"

#include <algorithm>

#include "backend/executor/placer.h"
#include "backend/inputs.h"
#include "backend/plan_report.h"
#include "core/elements.h"

namespace winnow {
namespace {

// A larger input that the host needs is read in every run, rather than made part of a plan's key.
constexpr int64_t kMaxKeyedBytes = 512;

const RunOptions kDefaultRun;

std::shared_ptr<Gpu> open_gpu(const DeviceChoice& device, const SessionOptions& options) {
  if (options.threads < 0) throw invalid("the thread count, {}, is negative", options.threads);
  const bool wanted = device.kind == DeviceChoice::Kind::kCuda ||
                      (device.kind == DeviceChoice::Kind::kAuto && gpu_count() > 0);
  return wanted ? Gpu::open(device.index, options.limits.device_bytes) : nullptr;
}

// The constants that GPU nodes read, with their memory if there is a GPU to upload them to.
Weights upload_weights(const Program& program, Gpu* gpu) {
  Weights weights;
  std::vector<ValueId> ids;
  std::vector<Tensor> tensors;
  for (const std::vector<ValueId>& region : program.partition().region_inputs) {
    for (const ValueId id : region) {
      if (program.constant(id) == nullptr || !weights.emplace(id, nullptr).second) continue;
      ids.push_back(id);
      tensors.push_back(program.constant(id)->tensor());
    }
  }
  if (gpu == nullptr) return weights;
  const std::vector<DeviceMemory> uploaded = gpu->upload(tensors);
  for (std::size_t i = 0; i < ids.size(); ++i) weights[ids[i]] = uploaded[i];
  return weights;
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

std::vector<const Tensor*> tensors_of(std::span<const Value* const> values) {
  std::vector<const Tensor*> tensors;
  for (const Value* value : values)
    tensors.push_back(value->kind() == ValueKind::kTensor ? &value->tensor() : nullptr);
  return tensors;
}

}  // namespace

Engine::Engine(const ModelLoader& load, const SessionOptions& options)
    : options_(options),
      device_(DeviceChoice::parse(options.device)),
      tuning_(options.tuning),
      gpu_(open_gpu(device_, options)),
      threads_(options.threads),
      host_memory_(options.limits.host_bytes),
      program_(prepare_model(load, options, Registry::builtin(), cpu_resources(kDefaultRun)),
               Registry::builtin()),
      weights_(upload_weights(program_, gpu_.get())),
      inputs_(describe_ports(program_.model().inputs)),
      outputs_(describe_ports(program_.model().outputs)) {
  host_memory_.trim();
}

CpuResources Engine::cpu_resources(const RunOptions& options) {
  return {threads_, host_memory_, options, options_.reference_kernels, options_.limits.rank};
}

Engine::Request Engine::make_request(const std::vector<NamedValue>& inputs,
                                     const RunOptions& options) {
  return {match_inputs(program_.model().inputs, inputs, options_.limits.rank),
          cpu_resources(options)};
}

std::unique_ptr<Engine::Context> Engine::take_context() {
  const std::lock_guard lock(contexts_mutex_);
  if (idle_contexts_.empty()) return std::make_unique<Context>();
  std::unique_ptr<Context> context = std::move(idle_contexts_.back());
  idle_contexts_.pop_back();
  return context;
}

void Engine::give_back(std::unique_ptr<Context> context) {
  const std::lock_guard lock(contexts_mutex_);
  idle_contexts_.push_back(std::move(context));
}

std::vector<Value> Engine::run(const std::vector<NamedValue>& inputs, const RunOptions& options) {
  const ProfileRange range("winnow run");
  Request request = make_request(inputs, options);
  std::unique_ptr<Context> context = take_context();
  std::vector<Value> outputs;
  try {
    outputs = gpu_ ? run_on_gpu(request, *context) : run_on_cpu(request, context->frame);
  } catch (...) {
    context->frame = {};
    give_back(std::move(context));
    throw;
  }
  give_back(std::move(context));
  for (Value& output : outputs) unshare(output, host_memory_);
  if (options.stats != nullptr) *options.stats = request.stats;
  return outputs;
}

Interpreter Engine::start(Request& request, Frame& frame) {
  Interpreter interpreter(program_, frame, request.cpu, request.stats);
  interpreter.observe_with(request.observer);
  for (std::size_t i = 0; i < request.inputs.size(); ++i)
    frame.slots[program_.model().main.inputs[i]] = {.host = *request.inputs[i],
                                                    .varies = !is_keyed(i, *request.inputs[i]),
                                                    .input = static_cast<int>(i)};
  return interpreter;
}

std::vector<Value> Engine::run_on_cpu(Request& request, Frame& frame) {
  Interpreter interpreter = start(request, frame);
  interpreter.run(program_.main());
  std::vector<Value> outputs;
  outputs.reserve(outputs_.size());
  for (const ValueId id : program_.model().main.outputs) outputs.push_back(*interpreter.slot(id).host);
  interpreter.release(program_.main().leftovers);
  return outputs;
}

std::vector<Value> Engine::run_on_gpu(Request& request, Context& context) {
  if (!context.queue) context.queue = gpu_->make_queue();
  std::string key = plan_key(request);
  if (const auto cached = plans_.find(key)) return replay(*cached, request, *context.queue);

  Replay traced = trace(request, context, weights_, device_.kind == DeviceChoice::Kind::kAuto);
  std::vector<Value> outputs;
  for (const ValueId id : program_.model().main.outputs)
    outputs.push_back(*context.frame.slots[id].host);
  context.frame.slots.clear();
  if (traced.schedule) plans_.insert(std::move(key), std::make_shared<Replay>(std::move(traced)));
  return outputs;
}

std::vector<Value> Engine::replay(const Replay& replay, Request& request, Queue& queue) {
  request.cpu.check_cancelled();
  request.stats = replay.stats;
  request.stats.replayed = true;
  const Schedule& schedule = *replay.schedule;
  std::byte* staging = queue.reserve(schedule);
  schedule.stage(staging, tensors_of(request.inputs));
  if (options_.cuda_graphs) {
    request.stats.cuda_graph = queue.replay(replay.schedule, {});
  } else {
    queue.submit(schedule, {});
  }
  queue.wait();
  const RunState& state = schedule.check(staging);
  std::vector<Value> outputs;
  for (const Result& result : replay.outputs)
    outputs.push_back(result.collect(schedule, staging, state, host_memory_));
  return outputs;
}

Replay Engine::trace(Request& request, Context& context, const Weights& weights, bool by_size) {
  static const DeviceTraits kAssumedDevice;
  const std::vector<const Tensor*> tensors = tensors_of(request.inputs);
  Tracer tracer({.program = program_,
                 .weights = weights,
                 .device = gpu_ ? gpu_->traits() : kAssumedDevice,
                 .tuning = tuning_,
                 .memory_limit = gpu_ ? gpu_->memory_limit() : std::numeric_limits<int64_t>::max(),
                 .host_memory = host_memory_,
                 .separate_buffers = options_.separate_buffers,
                 .queue = context.queue.get(),
                 .inputs = tensors,
                 .stats = request.stats,
                 .plan = request.plan});
  Interpreter interpreter = start(request, context.frame);
  Placer placer(interpreter, tracer, by_size);
  interpreter.place_with(&placer);
  try {
    interpreter.run(program_.main());
  } catch (const InvalidArgument&) {
    // The CPU would have met an earlier node's bad index first.
    if (!tracer.planning()) tracer.fetch({}, nullptr, "");
    throw;
  }
  std::vector<Wanted> outputs;
  for (const ValueId id : program_.model().main.outputs) {
    Tracer::settle(interpreter.slot(id));
    outputs.push_back({&interpreter.slot(id), program_.name(id)});
  }
  return tracer.finish(outputs);
}

bool Engine::is_keyed(std::size_t input, const Value& value) const {
  return program_.partition().host_inputs[input] && value.kind() == ValueKind::kTensor &&
         value.tensor().type() != DType::kString && value.tensor().bytes() <= kMaxKeyedBytes;
}

std::string Engine::plan_key(const Request& request) const {
  std::string key;
  const auto append = [&](const void* data, std::size_t bytes) {
    if (bytes > 0) key.append(static_cast<const char*>(data), bytes);
  };
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    const Value& value = *request.inputs[i];
    key += static_cast<char>(value.kind());
    if (value.kind() != ValueKind::kTensor) continue;
    const Tensor& tensor = value.tensor();
    const int32_t header[] = {static_cast<int32_t>(tensor.type()), tensor.rank()};
    append(header, sizeof(header));
    append(tensor.extents().data(), tensor.rank() * sizeof(int64_t));
    if (is_keyed(i, value)) append(tensor.data(), tensor.bytes());
  }
  return key;
}

Plan Engine::plan(const std::vector<NamedValue>& inputs, const std::string& device) {
  using Kind = DeviceChoice::Kind;
  const Kind kind = !device.empty() ? DeviceChoice::parse(device).kind : gpu_ ? device_.kind : Kind::kCpu;
  Plan plan;
  PlanReport report(program_, kind != Kind::kCpu, plan);
  if (kind == Kind::kCpu) return plan;

  Request request = make_request(inputs, kDefaultRun);
  request.observer = &report;
  request.plan = &plan;
  Context context;
  try {
    trace(request, context, weights_, kind == Kind::kAuto);
  } catch (const NoStandIn&) {
    plan.incomplete = "what follows the last wait depends on values that these inputs do not give";
  } catch (const InvalidArgument& error) {
    plan.incomplete = error.what();
  }
  return plan;
}

MemoryStats Engine::memory() const {
  const DevicePool::Stats device = gpu_ ? gpu_->memory() : DevicePool::Stats{};
  return {host_memory_.used_bytes(), host_memory_.cached_bytes(), device.used_bytes,
          device.peak_bytes, device.reserved_bytes};
}

void Engine::trim() {
  plans_.clear();
  {
    const std::lock_guard lock(contexts_mutex_);
    idle_contexts_.clear();
  }
  host_memory_.trim();
  if (gpu_) gpu_->trim();
}

}  // namespace winnow
