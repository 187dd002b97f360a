#include "backend/trace/placer.h"

#include <algorithm>
#include <limits>

#include "backend/ops/declined.h"
#include "backend/trace/cuda_call.h"
#include "backend/trace/size_arithmetic.h"

namespace winnow {
namespace {

constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max();

int64_t bytes_of(const Value& value) {
  return value.kind() == ValueKind::kTensor ? value.tensor().bytes() : 0;
}

bool has_unknown_shape(const Slot& slot) { return !slot.host && !is_known(slot.remote->shape); }

// Whether a value on the device could be a size or a shape.
bool is_like_a_shape(const Remote& remote) {
  constexpr int64_t kMaxLength = 8;
  return (remote.type == DType::kInt64 || remote.type == DType::kInt32) && !remote.sizes &&
         remote.shape.size() <= 1 && is_known(remote.shape) &&
         element_count(to_extents(remote.shape)) <= kMaxLength;
}

}  // namespace

Placer::Placer(Interpreter& interpreter, Tracer& tracer, bool by_size)
    : interpreter_(interpreter),
      tracer_(tracer),
      by_size_(by_size),
      regions_(interpreter.program().partition().region_inputs.size()) {}

void Placer::run(const Step& step) {
  if (tracer_.builder().full()) tracer_.fetch({}, &step, "the recorded work has grown long");
  Inputs inputs;
  for (const ValueId id : step.node->inputs) {
    inputs.push_back(id == kNoValue ? nullptr : &interpreter_.slot(id));
    if (id != kNoValue) Tracer::settle(*inputs.back());
  }
  const auto finish = [&](Outputs outputs, Place place, std::string_view reason) {
    if (tracer_.planning()) compute_stand_ins(step, inputs, outputs);
    interpreter_.set_outputs(step, outputs);
    interpreter_.report(step, place, reason);
  };

  if (std::optional<Outputs> outputs = try_on_host(step, inputs)) {
    const bool foreseen = step.placement.place == Place::kHost;
    return finish(std::move(*outputs), Place::kHost,
                  foreseen ? step.placement.reason : "its inputs are known while planning");
  }
  std::string refusal = gpu_refusal_for(step, inputs);
  if (refusal.empty()) {
    try {
      return finish(record(step, inputs), Place::kCuda, "has a CUDA kernel");
    } catch (Declined& declined) {
      refusal = std::move(declined.reason);
    }
  }
  tracer_.expect_may_block("it runs on the CPU: " + refusal);
  finish(run_on_cpu(step, inputs), Place::kCpu, refusal);
}

std::optional<Placer::Outputs> Placer::try_on_host(const Step& step, const Inputs& inputs) {
  if (step.definition->random) return std::nullopt;
  // Work on a large tensor is done faster on the GPU than its result is uploaded.
  const int64_t max_bytes =
      step.definition->cuda != nullptr ? tracer_.tuning("max_host_bytes") : kUnlimited;
  bool involves_counts = false;
  bool reads_much = false;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i] == nullptr) continue;
    if (step.use(i) == InputUse::kShape) {
      involves_counts |= has_unknown_shape(*inputs[i]);
    } else if (inputs[i]->host ? inputs[i]->varies : !inputs[i]->remote->sizes) {
      return std::nullopt;
    } else {
      involves_counts |= !inputs[i]->host;
      reads_much |= inputs[i]->host && bytes_of(*inputs[i]->host) > max_bytes;
    }
  }
  if (!involves_counts) {
    if (reads_much) return std::nullopt;
    try {
      return call_kernel(step, inputs, max_bytes);
    } catch (const TooLargeToFold&) {
      return std::nullopt;
    }
  }
  const auto sizes = compute_sizes(step, inputs, interpreter_.cpu());
  if (!sizes) return std::nullopt;
  Outputs outputs;
  for (const auto& [type, extents, values] : *sizes) {
    outputs.push_back({.remote = tracer_.track({type, to_shape(extents), nullptr, 0, values})});
    Tracer::settle(outputs.back());
  }
  return outputs;
}

std::string Placer::gpu_refusal_for(const Step& step, const Inputs& inputs) {
  if (step.placement.place == Place::kCpu) return step.placement.reason;
  // The partitioner goes by inferred types, which can be missing, and did not ask about the
  // nodes that it left to the host.
  const Model& model = interpreter_.program().model();
  std::string refusal;
  const auto ask = [&](ValueKind kind, DType type) {
    if (refusal.empty()) refusal = gpu_refusal(*step.definition, kind, type);
  };
  for (const ValueId id : step.node->outputs)
    if (id != kNoValue) ask(model.values[id].type.kind, model.values[id].type.element);
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i] == nullptr || step.use(i) != InputUse::kData) continue;
    const std::optional<Value>& host = inputs[i]->host;
    if (host && host->kind() != ValueKind::kTensor) return "only tensors go to the GPU";
    ask(ValueKind::kTensor, host ? host->tensor().type() : inputs[i]->remote->type);
  }
  if (refusal.empty() && !is_worth_the_gpu(step, inputs))
    return "its region is too small for device `auto` to use the GPU";
  return refusal;
}

bool Placer::is_worth_the_gpu(const Step& step, const Inputs& inputs) {
  if (!by_size_ || step.placement.region < 0) return true;
  const int64_t threshold = tracer_.tuning("auto_min_elements");
  const auto is_large = [&](const Value& value) {
    return value.kind() == ValueKind::kTensor && value.tensor().size() >= threshold;
  };
  const auto counts = [&](const Slot* slot) {
    return slot != nullptr && (!slot->host || is_large(*slot->host));
  };

  Verdict& verdict = regions_[step.placement.region];
  if (verdict == Verdict::kOpen) {
    verdict = Verdict::kCpu;
    const Program& program = interpreter_.program();
    for (const ValueId id : program.partition().region_inputs[step.placement.region]) {
      const Value* constant = program.constant(id);
      if (constant != nullptr ? is_large(*constant) : counts(interpreter_.peek(id)))
        verdict = Verdict::kGpu;
    }
  }
  // Some of the region's inputs are computed only after its first node.
  if (std::any_of(inputs.begin(), inputs.end(), counts)) verdict = Verdict::kGpu;
  return verdict == Verdict::kGpu;
}

Placer::Outputs Placer::record(const Step& step, const Inputs& inputs) {
  for (bool waited = false;; waited = true) {
    int needed = -1;
    try {
      Outputs outputs = call_cuda(step, inputs, tracer_, interpreter_.cpu());
      ++interpreter_.stats().gpu_nodes;
      return outputs;
    } catch (const SizeOnDevice&) {
      if (waited) CudaCall::decline("its CUDA kernel cannot express the output's size");
    } catch (const InputOnDevice& missing) {
      needed = missing.input;
    }
    const std::string reason =
        needed < 0 ? "it needs a size that only the device knows"
                   : fmt::format("it needs the value of '{}'",
                                 interpreter_.program().name(step.node->inputs[needed]));
    const std::vector<Wanted> shapes = live_shapes();
    wait_for(
        step, inputs, [&](int i) { return i == needed || step.use(i) == InputUse::kHost; }, reason,
        shapes);
    for (const Wanted& shape : shapes) shape.slot->varies = false;
  }
}

Placer::Outputs Placer::run_on_cpu(const Step& step, const Inputs& inputs) {
  const auto is_read = [&](int i) { return step.use(i) != InputUse::kShape; };
  for (int i = 0; i < std::ssize(inputs); ++i)
    if (inputs[i] != nullptr && (is_read(i) ? !inputs[i]->host : has_unknown_shape(*inputs[i])))
      wait_for(step, inputs, is_read, "it runs on the CPU");

  tracer_.depend_on_data();
  Outputs outputs = call_kernel(step, inputs, kUnlimited);
  bool varies = step.definition->random;
  for (int i = 0; i < std::ssize(inputs); ++i)
    varies |= inputs[i] != nullptr && is_read(i) && inputs[i]->varies;
  for (Slot& output : outputs) output.varies = varies;
  ++interpreter_.stats().cpu_nodes;
  return outputs;
}

Placer::Outputs Placer::call_kernel(const Step& step, const Inputs& inputs,
                                    int64_t max_allocation) {
  std::vector<Value> shapes_only(inputs.size());
  std::vector<const Value*> arguments(inputs.size());
  uint32_t overwritable = 0;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const Slot* slot = inputs[i];
    if (slot == nullptr) continue;
    if (!slot->host)
      shapes_only[i] = Tensor(slot->remote->type, to_extents(slot->remote->shape), nullptr);
    arguments[i] = slot->host ? &*slot->host : &shapes_only[i];
    // A kernel that gives up half way, or an upload still to come, needs the input as it was.
    if (i < 32 && max_allocation == kUnlimited && !slot->remote && is_sole_owner(*arguments[i]))
      overwritable |= uint32_t{1} << i;
  }
  std::vector<Value> results(step.node->outputs.size());
  call_cpu(step, interpreter_.cpu(),
           {arguments, results, overwritable & step.sole_last_inputs, max_allocation});
  Outputs outputs;
  for (Value& result : results) outputs.push_back({std::move(result)});
  return outputs;
}

void Placer::compute_stand_ins(const Step& step, const Inputs& inputs, Outputs& outputs) {
  if (std::none_of(outputs.begin(), outputs.end(), [](const Slot& slot) { return slot.remote; }))
    return;
  std::vector<Value> values(inputs.size());
  std::vector<const Value*> arguments(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    if (!inputs[i]->host && !inputs[i]->remote->stand_in) return;
    arguments[i] = &(values[i] = inputs[i]->host ? *inputs[i]->host : *inputs[i]->remote->stand_in);
  }
  std::vector<Value> results(outputs.size());
  try {
    call_cpu(step, interpreter_.cpu(), {arguments, results});
  } catch (const InvalidArgument&) {
    return;  // Made-up inputs often hold a bad index, and most plans never need the values.
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    if (outputs[i].remote) outputs[i].remote->stand_in = results[i].tensor();
}

void Placer::wait_for(const Step& step, const Inputs& inputs, FunctionRef<bool(int)> wanted,
                      std::string_view reason, std::vector<Wanted> values) {
  for (int i = 0; i < std::ssize(inputs); ++i)
    if (inputs[i] != nullptr && !inputs[i]->host && wanted(i) &&
        std::ranges::find(values, inputs[i], &Wanted::slot) == values.end())
      values.push_back({inputs[i], step.node->inputs[i]});
  tracer_.fetch(values, &step, reason);
  for (Slot* input : inputs)
    if (input != nullptr) Tracer::settle(*input);
}

// A model that needs one size from the device soon needs others that follow from it, or from its
// neighbours. So all come back in one wait, and arithmetic on them is the host's from then on.
std::vector<Wanted> Placer::live_shapes() {
  std::vector<Wanted> shapes;
  for (ValueId id = 0; id < std::ssize(interpreter_.program().model().values); ++id) {
    const Slot* slot = interpreter_.peek(id);
    if (slot != nullptr && !slot->host && is_like_a_shape(*slot->remote) &&
        (!tracer_.planning() || slot->remote->stand_in))
      shapes.push_back({&interpreter_.slot(id), id});
  }
  return shapes;
}

void Placer::fetch(std::span<Slot* const> slots, const Step& step, std::string_view reason) {
  std::vector<Wanted> values;
  for (Slot* slot : slots) {
    Tracer::settle(*slot);
    if (slot->varies) tracer_.depend_on_data();
    if (!slot->host) values.push_back({slot});
  }
  if (!values.empty()) tracer_.fetch(values, &step, reason);
}

}  // namespace winnow
