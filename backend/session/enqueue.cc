#include "backend/session/enqueue.h"

#include <algorithm>

#include "backend/session/out_of_memory.h"

namespace winnow {

class PendingRun::State {
 public:
  std::shared_ptr<Engine> engine;
  ContextPool::Lease context;
  std::optional<Submission> submission;
  std::vector<CudaOutput> outputs;
  DeviceMemory extents;  // Not the context's: the caller's kernels read them after the run's end.
  std::mutex mutex;      // Copies of the handle may be on several threads.
};

namespace {

bool overlap(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  const auto first = reinterpret_cast<uintptr_t>(a), second = reinterpret_cast<uintptr_t>(b);
  return a_bytes > 0 && b_bytes > 0 && first < second + b_bytes && second < first + a_bytes;
}

std::vector<NamedValue> as_values(const std::vector<Feed>& feeds) {
  std::vector<NamedValue> values;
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

Request::DeviceOutput destination_of(const OutputBuffer* buffer, const Request& request,
                                     const Engine& engine) {
  if (buffer == nullptr) return {kVectorBytes};
  Request::DeviceOutput destination{alignment_of(buffer->data)};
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

CudaTensor output_memory(const Result& result, const OutputBuffer* buffer, Queue& queue) {
  CudaTensor tensor{result.type};
  for (const Dim& length : result.shape) tensor.extents.push_back(length.capacity());
  const int64_t bytes = capacity_bytes(result.type, result.shape);
  if (buffer == nullptr) {
    tensor.owner = queue.allocate_output(bytes);
    tensor.data = tensor.owner.get();
    return tensor;
  }
  if (buffer->bytes < bytes)
    throw invalid("output '{}' needs {} bytes for up to {}, but its buffer has {}", buffer->name,
                  bytes, to_string(tensor.extents), buffer->bytes);
  tensor.data = buffer->data;
  describe_device_tensor(buffer->name, tensor);
  return tensor;
}

// Gives the bindings: the outputs' addresses, and then those of their actual extents.
std::vector<void*> place_outputs(PendingRun::State& run,
                                 std::span<const OutputBuffer* const> buffers) {
  Context& context = *run.context;
  const std::vector<Result>& results = context.replay->outputs;
  int64_t axes = 0;
  for (const Result& result : results)
    axes += is_known(result.shape) ? 0 : std::ssize(result.shape);
  if (axes > 0) run.extents = context.queue->allocate_output(axes * int64_t{sizeof(int64_t)});

  std::vector<void*> bindings(2 * results.size());
  auto* extents = reinterpret_cast<int64_t*>(run.extents.get());
  for (std::size_t i = 0; i < results.size(); ++i) {
    run.outputs.push_back({output_memory(results[i], buffers[i], *context.queue)});
    bindings[i] = run.outputs[i].tensor.data;
    if (is_known(results[i].shape)) continue;
    run.outputs[i].actual_extents = extents;
    bindings[results.size() + i] = extents;
    extents += results[i].shape.size();
  }
  return bindings;
}

}  // namespace

PendingRun enqueue(const std::shared_ptr<Engine>& engine, const std::vector<Feed>& feeds,
                   const EnqueueOptions& options, StepObserver* observer,
                   QueueObserver* queue_observer) {
  if (engine->gpu() == nullptr) throw DeviceError("enqueue needs a session that uses a GPU");
  const ProfileRange range("winnow enqueue");
  const std::vector<NamedValue> values = as_values(feeds);
  Request request = engine->make_request(values, options.run);
  request.by_size = false;
  request.observer = observer;
  request.queue_observer = queue_observer;
  mark_device_inputs(request, feeds, values);
  const std::vector<const OutputBuffer*> buffers = match_buffers(*engine, options.outputs);
  for (const OutputBuffer* buffer : buffers)
    request.device_outputs.push_back(destination_of(buffer, request, *engine));

  const RelaxedCapture relaxed;
  auto run = std::make_shared<PendingRun::State>();
  run->engine = engine;
  run->context = engine->contexts().take();
  Context& context = *run->context;
  const bool capturing = context.queue->use_stream(options.stream);
  request.may_block = !options.strict && !capturing;
  engine->planner().prepare(request, context);
  run->submission = engine->planner().submit(request, context, place_outputs(*run, buffers));

  if (context.replay->schedule) --request.stats.waits;  // The last one is the caller's to make.
  if (options.run.stats != nullptr) *options.run.stats = request.stats;
  return PendingRun(std::move(run));
}

const std::vector<CudaOutput>& PendingRun::outputs() const { return state_->outputs; }

bool PendingRun::ready() const {
  const std::lock_guard lock(state_->mutex);
  return state_->context->queue->idle();
}

std::vector<CudaTensor> PendingRun::wait() const {
  return with_typed_errors([&] {
    const std::lock_guard lock(state_->mutex);
    const RunState counts = state_->submission->wait();
    std::vector<CudaTensor> tensors;
    for (const Result& result : state_->context->replay->outputs) {
      tensors.push_back(state_->outputs[tensors.size()].tensor);
      tensors.back().extents = evaluate(result.shape, counts);
    }
    return tensors;
  });
}

std::vector<Tensor> PendingRun::download() const {
  return with_typed_errors([&] {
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
