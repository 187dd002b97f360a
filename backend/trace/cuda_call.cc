#include "backend/trace/cuda_call.h"

#include <algorithm>

#include "backend/ops/custom_op.h"

namespace winnow {
namespace {

class StepOnCuda final : public CudaCall {
 public:
  StepOnCuda(const Step& step, std::span<Slot* const> inputs, Tracer& tracer,
             const CpuResources& resources)
      : step_(step),
        inputs_(inputs),
        tracer_(tracer),
        resources_(resources),
        outputs_(step.node->outputs.size()) {}

  std::vector<Slot> take_outputs() { return std::move(outputs_); }

  const Node& node() const override { return *step_.node; }
  Recorder& recorder() override { return tracer_.builder(); }
  Dim new_count(int64_t capacity) override { return tracer_.builder().new_count(capacity); }
  DeviceTensor input(int i) override { return tracer_.on_device(slot(i), node().inputs[i]); }

  DType type(int input) const override {
    const Slot& value = slot(input);
    return value.host ? value.host->tensor().type() : value.remote->type;
  }

  Shape shape(int input) const override {
    const Slot& value = slot(input);
    return value.host ? to_shape(value.host->tensor().extents()) : value.remote->shape;
  }

  const Tensor& host(int input) const override {
    const Slot& value = slot(input);
    if (!value.host) throw InputOnDevice{input};
    if (value.varies) tracer_.depend_on_data();
    return value.host->tensor();
  }

  Shape dims(int input) const override {
    const Slot& value = slot(input);
    return !value.host && value.remote->sizes ? *value.remote->sizes : to_shape(integers(input));
  }

  const Tensor* known(int input) const override {
    const Slot& value = slot(input);
    return value.host && !value.varies ? &value.host->tensor() : nullptr;
  }

  DeviceTensor output(int i, DType type, const Shape& shape) override {
    const int64_t bytes = capacity_bytes(type, shape);
    const DeviceTensor tensor{type, shape, tracer_.builder().scratch(bytes)};
    set_output(i, tensor);
    return tensor;
  }

  void set_output(int i, const DeviceTensor& tensor) override {
    resources_.check_rank(tensor.shape.size());
    if (!wants_output(i)) return;
    SegmentBuilder& builder = tracer_.builder();
    const DeviceRef data = tensor.data ? tensor.data : builder.scratch(0);
    outputs_[i] = {
        .remote = tracer_.track({tensor.type, tensor.shape, builder.buffer_of(data), data.offset}),
        .varies = true};
  }

  bool may_overwrite(int i) override {
    if (i >= 32 || (step_.sole_last_inputs >> i & 1) == 0) return false;
    input(i);
    const std::shared_ptr<Remote>& remote = slot(i).remote;
    return remote.use_count() == 1 &&
           remote->buffer.use_count() == 1 + remote->buffer->other_holders &&
           remote->buffer->writable;
  }

  bool is_callers_memory(int i) override {
    input(i);
    return slot(i).remote->buffer->spec.home == BufferSpec::Home::kCaller;
  }

 private:
  Slot& slot(int input) const {
    if (input >= std::ssize(inputs_) || inputs_[input] == nullptr)
      throw invalid("input {} is missing", input);
    return *inputs_[input];
  }

  const Step& step_;
  std::span<Slot* const> inputs_;
  Tracer& tracer_;
  const CpuResources& resources_;
  std::vector<Slot> outputs_;
};

bool involves_counts(const Slot* slot) {
  return slot != nullptr && !slot->host && (slot->remote->sizes || !is_known(slot->remote->shape));
}

}  // namespace

std::vector<Slot> call_cuda(const Step& step, std::span<Slot* const> inputs, Tracer& tracer,
                            const CpuResources& resources) {
  StepOnCuda call(step, inputs, tracer, resources);
  tracer.builder().begin(&step, std::any_of(inputs.begin(), inputs.end(), involves_counts));
  try {
    step.custom != nullptr ? run_custom(*step.custom, call) : step.definition->cuda(call);
  } catch (...) {
    tracer.builder().abandon();
    throw;
  }
  tracer.builder().end();
  return call.take_outputs();
}

}  // namespace winnow
