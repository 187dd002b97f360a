#include "backend/session/gpu_planner.h"

#include <algorithm>
#include <limits>

#include "backend/runtime/compile.h"
#include "backend/trace/placer.h"

namespace winnow {
namespace {

// A larger input that the host needs is read in every run, rather than made part of a plan's key.
constexpr int64_t kMaxKeyedBytes = 512;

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

// What the weights leave of the device's memory.
int64_t spare_bytes(const Program& program, const Weights& weights, const Limits& limits,
                    const Gpu* gpu) {
  int64_t spare = gpu != nullptr ? gpu->memory_limit() : limits.device_bytes;
  if (spare <= 0) return std::numeric_limits<int64_t>::max();
  for (const auto& [id, memory] : weights) spare -= program.constant(id)->tensor().bytes();
  return std::max<int64_t>(spare, 0);
}

// A request's inputs, as a queue takes them.
struct InputTables {
  std::vector<const Tensor*> host;
  std::vector<void*> bindings;

  explicit InputTables(const Request& request)
      : host(request.inputs.size()), bindings(request.inputs.size()) {
    for (std::size_t i = 0; i < request.inputs.size(); ++i) {
      if (request.inputs[i]->kind() != ValueKind::kTensor) continue;
      const Tensor& tensor = request.inputs[i]->tensor();
      if (request.is_on_device(i)) {
        bindings[i] = const_cast<void*>(tensor.data());
      } else {
        host[i] = &tensor;
      }
    }
  }
};

bool is_replaced(const Request& request, std::size_t input) {
  return std::any_of(request.device_outputs.begin(), request.device_outputs.end(),
                     [&](const auto& output) { return output.replaces_input == input; });
}

Slot device_input(const Tensor& tensor, int binding, bool writable) {
  const BufferSpec spec{
      .bytes = tensor.bytes(), .home = BufferSpec::Home::kCaller, .binding = binding};
  auto buffer = std::make_shared<Buffer>(Buffer{spec, writable, alignment_of(tensor.data())});
  return {
      .remote = std::make_shared<Remote>(Remote{tensor.type(), to_shape(tensor.extents()), buffer}),
      .varies = true};
}

}  // namespace

GpuPlanner::GpuPlanner(const Program& program, const SessionOptions& options, Gpu* gpu)
    : program_(program),
      options_(options),
      gpu_(gpu),
      weights_(upload_weights(program, gpu)),
      tuning_(options.tuning, spare_bytes(program, weights_, options.limits, gpu)),
      compile_(compile_for(options, gpu)) {}

void GpuPlanner::prepare(Request& request, Context& context) {
  request.cpu.check_cancelled();
  context.queue->observe_with(request.queue_observer);
  std::string key = plan_key(request);
  if ((context.replay = plans_.find(key))) {
    request.stats = context.replay->stats;
    request.stats.replayed = true;
    return;
  }
  context.replay = std::make_shared<Replay>(trace(request, context.frame, context.queue.get()));
  if (!context.replay->reusable) return;
  plans_.insert(std::move(key), context.replay);
  log(LogLevel::kDebug, fmt::format("planned new input shapes: {} launches, an arena of {} bytes",
                                    request.stats.launches, context.replay->schedule->arena_bytes));
}

Submission GpuPlanner::submit(Request& request, Context& context,
                              std::span<void* const> outputs) const {
  InputTables inputs(request);
  inputs.bindings.insert(inputs.bindings.end(), outputs.begin(), outputs.end());
  const Submission submission(*context.replay, *context.queue, inputs.host, inputs.bindings,
                              options_.cuda_graphs && request.stats.replayed);
  request.stats.cuda_graph = submission.used_graph();
  return submission;
}

void GpuPlanner::describe(Request& request) {
  Frame frame;
  try {
    request.plan->replayable = trace(request, frame, nullptr).reusable;
  } catch (const NoStandIn&) {
    request.plan->incomplete = "the rest depends on values that these inputs do not give";
  } catch (const InvalidArgument& error) {
    request.plan->incomplete = error.what();
  }
}

Replay GpuPlanner::trace(Request& request, Frame& frame, Queue* queue) {
  static const DeviceTraits kAssumedDevice;
  const InputTables inputs(request);
  Tracer tracer(
      {.program = program_,
       .weights = weights_,
       .device = gpu_ != nullptr ? gpu_->traits() : kAssumedDevice,
       .tuning = tuning_,
       .memory_limit = gpu_ != nullptr ? gpu_->memory_limit() : std::numeric_limits<int64_t>::max(),
       .host_memory = request.cpu.memory,
       .separate_buffers = options_.separate_buffers,
       .compile = queue != nullptr ? compile_ : compile_for(options_, nullptr),
       .queue = queue,
       .may_block = request.may_block,
       .inputs = inputs.host,
       .bindings = inputs.bindings,
       .stats = request.stats,
       .plan = request.plan});
  Interpreter interpreter(program_, frame, request.cpu, request.stats);
  const std::vector<Destination> destinations = place_inputs(request, frame);
  Placer placer(interpreter, tracer, request.by_size);
  interpreter.place_with(&placer);
  interpreter.observe_with(request.observer);
  try {
    interpreter.run(program_.main());
  } catch (const InvalidArgument&) {
    // The CPU would have met an earlier node's bad index first. But finding out runs the earlier
    // nodes, which must not touch the caller's state.
    if (queue != nullptr && request.device_outputs.empty()) tracer.fetch({}, nullptr, "");
    throw;
  }
  std::vector<Wanted> outputs;
  for (const ValueId id : program_.model().main.outputs) {
    Tracer::settle(interpreter.slot(id));
    outputs.push_back({&interpreter.slot(id), id});
  }
  Replay replay = tracer.finish(outputs, destinations);
  frame.slots.clear();
  return replay;
}

std::vector<Destination> GpuPlanner::place_inputs(const Request& request, Frame& frame) const {
  const std::vector<ValueId>& ids = program_.model().main.inputs;
  for (int i = 0; i < std::ssize(ids); ++i)
    frame.slots[ids[i]] =
        request.is_on_device(i)
            ? device_input(request.inputs[i]->tensor(), i, is_replaced(request, i))
            : Slot{.host = *request.inputs[i], .varies = !is_keyed(request, i), .input = i};

  std::vector<Destination> destinations;
  for (const auto& [alignment, replaces_input] : request.device_outputs) {
    const std::size_t output = destinations.size();
    destinations.push_back(
        {request.output_binding(output), request.extents_binding(output), alignment});
    if (replaces_input < 0) continue;
    // Held here too, and so not a sign that another value still reads it.
    destinations.back().input = frame.slots[ids[replaces_input]].remote->buffer;
    ++destinations.back().input->other_holders;
  }
  return destinations;
}

bool GpuPlanner::is_keyed(const Request& request, std::size_t input) const {
  const Value& value = *request.inputs[input];
  return program_.partition().host_inputs[input] && !request.is_on_device(input) &&
         value.kind() == ValueKind::kTensor && value.tensor().type() != DType::kString &&
         value.tensor().bytes() <= kMaxKeyedBytes;
}

std::string GpuPlanner::plan_key(const Request& request) const {
  std::string key = {request.by_size, request.may_block};
  const auto append = [&](const void* data, std::size_t bytes) {
    if (bytes > 0) key.append(static_cast<const char*>(data), bytes);
  };
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    const Value& value = *request.inputs[i];
    key += static_cast<char>(value.kind());
    if (value.kind() != ValueKind::kTensor) continue;
    const Tensor& tensor = value.tensor();
    const int32_t header[] = {static_cast<int32_t>(tensor.type()), tensor.rank(),
                              request.is_on_device(i) ? alignment_of(tensor.data()) : 0};
    append(header, sizeof(header));
    append(tensor.extents().data(), tensor.rank() * sizeof(int64_t));
    if (is_keyed(request, i)) append(tensor.data(), tensor.bytes());
  }
  append(request.device_outputs.data(),
         request.device_outputs.size() * sizeof(Request::DeviceOutput));
  return key;
}

void GpuPlanner::log(LogLevel level, std::string_view message) const {
  if (options_.log) options_.log(level, message);
}

}  // namespace winnow
