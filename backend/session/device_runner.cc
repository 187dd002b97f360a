#include "backend/session/device_runner.h"

#include <algorithm>

#include "backend/runtime/queue_observer.h"

namespace winnow {

DeviceRunner::DeviceRunner(Request& request, Context& context, const SessionOptions& options,
                           const PlaceOutputs* place_outputs)
    : request_(request),
      context_(context),
      queue_(*context.queue),
      options_(options),
      place_outputs_(place_outputs) {
  context.registers.start(request);
  context.held.clear();
  std::vector<void*>& bindings = context.bindings;
  bindings.resize(std::max<std::size_t>(bindings.size(), request.bindings().size()));
  for (std::size_t i = 0; i < request.inputs.size(); ++i)
    if (request.is_on_device(i))
      bindings[i] = const_cast<void*>(request.inputs[i]->tensor().data());
}

DeviceRunner::~DeviceRunner() {
  if (!has_finished_) queue_.abandon_run(context_.bindings);
  context_.registers.clear();
  context_.path.stretches.clear();
  if (!has_finished_ || !request_.delivers) context_.held.clear();
}

void DeviceRunner::run(const CpuStep& step) {
  request_.cpu.check_cancelled();
  QueueObserver* const observer = request_.queue_observer;
  if (observer != nullptr) observer->cpu_began();
  context_.registers.run(step, request_.cpu);
  if (observer != nullptr) observer->cpu_ended({step.owner->name.c_str(), step.owner->op.c_str()});
  request_.stats.cpu_nodes += step.step->node == step.owner;
}

void DeviceRunner::run(const std::shared_ptr<const GpuStep>& step) {
  request_.cpu.check_cancelled();
  std::vector<void*>& bindings = context_.bindings;
  for (const auto [binding, bytes] : step->held) {
    if (binding >= std::ssize(bindings)) bindings.resize(binding + 1);
    if (binding >= std::ssize(context_.held)) context_.held.resize(binding + 1);
    context_.held[binding] = queue_.allocate(bytes, options_.separate_buffers);
    bindings[binding] = context_.held[binding].get();
  }
  const bool awaited = !step->deliveries;
  if (!awaited) (*place_outputs_)(step, bindings);

  if (!step->schedule->is_empty()) {
    const auto host_value = [&](int number) -> const Tensor& { return value(number).tensor(); };
    request_.stats.cuda_graph |=
        queue_.submit({step->schedule, bindings, host_value, awaited, options_.cuda_graphs,
                       options_.runtime.has_value()});
    request_.stats.launches += step->schedule->launch_count;
    request_.stats.waits += awaited;
    if (awaited) counts_ = queue_.wait();
  }
  if (awaited) read_back(*step);
}

void DeviceRunner::read_back(const GpuStep& step) {
  HostPool& memory = request_.cpu.memory;
  for (const auto& [host_register, result, download, sizes] : step.readbacks) {
    Extents extents = evaluate(result.shape, counts_);
    Tensor tensor = sizes ? make_size_tensor(result.type, extents, evaluate(*sizes, counts_))
                          : memory.allocate(result.type, std::move(extents));
    if (!sizes) queue_.collect(download, tensor);
    set_value(host_register, std::move(tensor));
  }
  for (const int download : step.zero_checks) {
    Tensor left =
        memory.allocate(DType::kUint8, {step.schedule->segment.downloads[download].bytes});
    queue_.collect(download, left);
    if (std::ranges::any_of(left.values<uint8_t>(), std::identity{}))
      throw DeviceError("a kernel did not leave its scratch zeroed");
  }
  queue_.end_segment();
}

void DeviceRunner::run(const Release& step) {
  for (const int number : step.registers) context_.registers.release(number);
  for (const int binding : step.bindings) context_.held[binding] = nullptr;
}

void DeviceRunner::run(const Finish& step) {
  outputs_.reserve(step.outputs.size());
  for (const auto& [number, known] : step.outputs)
    outputs_.push_back(known ? *known : value(number));
  request_.stats.gpu_nodes = step.gpu_nodes;
  has_finished_ = true;
}

void DeviceRunner::set_value(int host_register, Value value) {
  context_.registers.set(host_register, std::move(value));
}

}  // namespace winnow
