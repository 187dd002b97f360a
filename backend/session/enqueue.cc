#include "backend/session/enqueue.h"

#include <algorithm>

#include "allocator/arena_layout.h"
#include "backend/executor/profile_range.h"
#include "backend/session/device_runner.h"
#include "backend/session/out_of_memory.h"

namespace winnow {

class PendingRun::State {
 public:
  explicit State(std::shared_ptr<Engine> owner)
      : engine(std::move(owner)), context(engine->contexts().take_in_scope()) {}

  // The caller's kernels may read the outputs' extents for as long as it has this.
  ~State() { context->queue->take_back(); }

  const std::shared_ptr<Engine> engine;
  const ContextPool::Lease context;
  std::shared_ptr<const GpuStep> last_step;
  std::vector<CudaOutput> outputs;
};

namespace {

std::vector<NamedValue> as_values(const std::vector<Feed>& feeds) {
  std::vector<NamedValue> values;
  values.reserve(feeds.size());
  for (const auto& [name, value] : feeds) {
    const auto* on_device = std::get_if<CudaTensor>(&value);
    values.push_back({name, on_device != nullptr ? describe_device_tensor(name, *on_device)
                                                 : std::get<Value>(value)});
  }
  return values;
}

void mark_device_inputs(Request& request, const std::vector<Feed>& feeds,
                        const std::vector<NamedValue>& values) {
  request.on_device.resize(request.inputs.size());
  for (std::size_t i = 0; i < feeds.size(); ++i) {
    if (!std::holds_alternative<CudaTensor>(feeds[i].value)) continue;
    const auto port = std::find(request.inputs.begin(), request.inputs.end(), &values[i].value);
    request.on_device[port - request.inputs.begin()] = true;
  }
}

// The caller's buffer for each output, or null.
std::vector<const OutputBuffer*> match_buffers(const Engine& engine,
                                               const std::vector<OutputBuffer>& given) {
  const std::vector<PortInfo>& ports = engine.outputs();
  std::vector<const OutputBuffer*> buffers(ports.size());
  for (const OutputBuffer& buffer : given) {
    const auto port = std::find_if(ports.begin(), ports.end(), [&](const PortInfo& known) {
      return known.name == buffer.name;
    });
    if (port == ports.end()) throw invalid("the model has no output '{}'", buffer.name);
    for (const OutputBuffer* other : buffers)
      if (other != nullptr && (other->name == buffer.name ||
                               overlap(other->data, other->bytes, buffer.data, buffer.bytes)))
        throw invalid("the buffers for outputs '{}' and '{}' clash", other->name, buffer.name);
    buffers[port - ports.begin()] = &buffer;
  }
  return buffers;
}

Destination destination_of(const OutputBuffer* buffer, const Request& request,
                           const Engine& engine) {
  if (buffer == nullptr) return {kVectorBytes};
  Destination destination{alignment_of(buffer->data)};
  for (int i = 0; i < std::ssize(request.inputs); ++i) {
    if (!request.is_on_device(i)) continue;
    const Tensor& input = request.inputs[i]->tensor();
    if (!overlap(input.data(), input.bytes(), buffer->data, buffer->bytes)) continue;
    if (input.data() != buffer->data || destination.replaces_input >= 0)
      throw invalid("the buffer for output '{}' overlaps input '{}' without replacing just that",
                    buffer->name, engine.inputs()[i].name);
    destination.replaces_input = i;
  }
  return destination;
}

CudaTensor output_memory(const DeviceResult& result, std::size_t position,
                         const OutputBuffer* buffer, const EnqueueOptions& options, Queue& queue) {
  CudaTensor tensor{result.type};
  tensor.extents.reserve(result.shape.size());
  for (const Dim& length : result.shape) tensor.extents.push_back(length.capacity());
  const int64_t bytes = checked_mul(capacity(result.shape), dtype_size(result.type));
  if (buffer == nullptr && options.allocate) {
    tensor.data = options.allocate(position, tensor.type, tensor.extents);
    if (bytes > 0 && (tensor.data == nullptr || alignment_of(tensor.data) < kVectorBytes))
      throw invalid("allocate gave output {} the address {}, and not one aligned to {} bytes",
                    position, tensor.data, kVectorBytes);
    return tensor;
  }
  if (buffer == nullptr) {
    tensor.owner = queue.allocate_output(bytes);
    tensor.data = tensor.owner.get();
    return tensor;
  }
  if (buffer->bytes < bytes)
    throw invalid("output '{}' needs {} bytes for up to {}, but its buffer has {}", buffer->name,
                  bytes, to_string(tensor.extents), buffer->bytes);
  tensor.data = buffer->data;
  tensor.owner = buffer->owner;
  if (bytes > 0) expect_address(buffer->name, tensor);
  return tensor;
}

void place_outputs(PendingRun::State& run, std::span<const OutputBuffer* const> buffers,
                   const EnqueueOptions& options, BindingTable table, std::span<void*> bindings) {
  Queue& queue = *run.context->queue;
  const std::vector<DeviceResult>& results = *run.last_step->deliveries;
  // Each output's extents are aligned as DLPack asks.
  const auto extents_bytes = [](const DeviceResult& result) {
    return is_known(result.shape)
               ? 0
               : round_up(std::ssize(result.shape) * int64_t{sizeof(int64_t)}, kArenaAlignment);
  };
  int64_t total = 0;
  for (const DeviceResult& result : results) total += extents_bytes(result);
  std::byte* extents = total > 0 ? queue.lend(total) : nullptr;

  run.outputs.reserve(results.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    run.outputs.push_back({output_memory(results[i], i, buffers[i], options, queue)});
    bindings[table.output(i)] = run.outputs[i].tensor.data;
    if (is_known(results[i].shape)) continue;
    bindings[table.extents(i)] = extents;
    run.outputs[i].actual_extents = reinterpret_cast<int64_t*>(extents);
    extents += extents_bytes(results[i]);
  }
}

void hold_owners(const Request& request, std::span<const OutputBuffer> buffers, Context& context) {
  for (std::size_t i = 0; i < request.inputs.size(); ++i)
    if (request.is_on_device(i) && request.inputs[i]->tensor().owner())
      context.owners.push_back(request.inputs[i]->tensor().owner());
  for (const OutputBuffer& buffer : buffers)
    if (buffer.owner) context.owners.push_back(buffer.owner);
}

}  // namespace

PendingRun enqueue(const std::shared_ptr<Engine>& engine, const std::vector<Feed>& feeds,
                   const EnqueueOptions& options, QueueObserver* observer) {
  if (engine->gpu() == nullptr) throw DeviceError("enqueue needs a session that uses a GPU");
  if (!options.run.outputs.empty()) throw invalid("enqueue writes no outputs to host tensors");
  const ProfileRange range("winnow enqueue");
  const std::vector<NamedValue> values = as_values(feeds);
  Request request = engine->make_request(values, options.run);
  request.by_size = false;
  request.delivers = true;
  request.queue_observer = observer;
  mark_device_inputs(request, feeds, values);
  const std::vector<const OutputBuffer*> buffers = match_buffers(*engine, options.outputs);
  request.destinations.reserve(buffers.size());
  for (const OutputBuffer* buffer : buffers)
    request.destinations.push_back(destination_of(buffer, request, *engine));

  const DeviceScope scope(engine->gpu()->index());
  auto run = std::make_shared<PendingRun::State>(engine);
  Context& context = *run->context;
  const bool capturing = context.queue->start_run(options.stream, observer);
  request.may_block = !options.strict && !capturing;
  context.was_enqueued = true;
  hold_owners(request, options.outputs, context);
  // A graph may outlive the session, whose GPU has the generated kernels.
  if (capturing) context.owners.push_back(engine->shared_gpu());

  const auto place = [&](const std::shared_ptr<const GpuStep>& step, std::span<void*> bindings) {
    run->last_step = step;
    place_outputs(*run, buffers, options, request.bindings(), bindings);
    // Otherwise the pool frees them in the order of the run's stream.
    if (capturing)
      for (const CudaOutput& output : run->outputs) context.owners.push_back(output.tensor.owner);
  };
  const DeviceRunner::PlaceOutputs placing = place;
  DeviceRunner runner(request, context, engine->options(), &placing);
  engine->executor().run(request, context.path, runner);
  if (capturing) engine->contexts().watch_graph(run->context);
  if (options.run.stats != nullptr) *options.run.stats = request.stats;
  return PendingRun(std::move(run));
}

const std::vector<CudaOutput>& PendingRun::outputs() const { return state_->outputs; }

bool PendingRun::ready() const {
  const DeviceScope scope(state_->engine->gpu()->index());
  const std::lock_guard lock(state_->context->mutex);
  return state_->context->queue->has_finished();
}

std::vector<CudaTensor> PendingRun::wait() const {
  return with_typed_errors([&] {
    const DeviceScope scope(state_->engine->gpu()->index());
    Context& context = *state_->context;
    std::vector<std::shared_ptr<const void>> released;
    const std::lock_guard lock(context.mutex);  // Copies of the handle may be on several threads.
    const int64_t* counts = context.queue->wait();
    if (!context.is_captured) released.swap(context.owners);
    std::vector<CudaTensor> tensors;
    tensors.reserve(state_->outputs.size());
    for (const DeviceResult& result : *state_->last_step->deliveries) {
      const CudaTensor& bound = state_->outputs[tensors.size()].tensor;
      tensors.push_back({bound.type, evaluate(result.shape, counts), bound.data, bound.owner});
    }
    return tensors;
  });
}

std::vector<Tensor> PendingRun::download() const {
  return with_typed_errors([&] {
    const DeviceScope scope(state_->engine->gpu()->index());
    std::vector<Tensor> tensors;
    for (const CudaTensor& output : wait()) {
      Tensor& copy =
          tensors.emplace_back(state_->engine->host_memory().allocate(output.type, output.extents));
      if (copy.size() > 0)
        state_->context->queue->download(copy.mutable_data(), output.data, copy.bytes());
    }
    for (const Tensor& copy : tensors) HostPool::hand_over(copy);
    return tensors;
  });
}

}  // namespace winnow
