#include "backend/trace/cuda_call.h"

#include <algorithm>

#include "backend/ops/custom_op.h"
#include "core/dispatch.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/run_values.h"

namespace winnow {
namespace {

using Action = CallTerms::Action;
using Home = BufferSpec::Home;

// An outcome in the making.
class Recording {
 public:
  Recording(Operands operands, int results, const LaunchLimits& limits, bool sized_by_capacity)
      : operands_(operands), recorder_(limits, sized_by_capacity) {
    recorder_.segment().buffers.resize(operand_buffer(static_cast<int>(operands.size())));
    outcome.results.resize(results);
    outcome.result_buffers.assign(results, -1);
    outcome.read.resize(operands.size());
    outcome.on_device.resize(operands.size());
  }

  SegmentRecorder& recorder() { return recorder_; }

  DeviceRef ref_of(int operand, int same_buffer_as) {
    outcome.on_device[operand] = outcome.on_device[same_buffer_as] = true;
    const Facts& facts = *operands_[operand];
    return {operand_buffer(same_buffer_as), facts.alignment, facts.offset};
  }

  void set_result(int i, const DeviceTensor& tensor) {
    const DeviceRef data = tensor.data ? tensor.data : recorder_.scratch(0);
    Facts& facts = outcome.results[i] = {ValueKind::kTensor, tensor.type, tensor.shape};
    facts.offset = data.offset;
    facts.alignment = data.buffer_alignment;
    facts.fills_buffer = data.offset == 0 && facts.capacity_bytes() == whole_bytes(data.buffer);
    outcome.result_buffers[i] = data.buffer;
  }

  Outcome finish([[maybe_unused]] bool checks_data) && {
    outcome.work = std::move(recorder_.segment());
    if constexpr (WINNOW_HAS_CUDA) {
      for (Task& task : outcome.work.tasks)
        task.may_fault = task.form ? may_fault(*task.form) : checks_data;
    }
    return std::move(outcome);
  }

  Outcome outcome;

 private:
  // -1 where that is not known.
  int64_t whole_bytes(int32_t buffer) {
    const std::size_t operand = buffer - operand_buffer(0);
    if (operand >= operands_.size()) return recorder_.segment().buffers[buffer].bytes;
    return operands_[operand]->fills_buffer ? operands_[operand]->capacity_bytes() : -1;
  }

  Operands operands_;
  SegmentRecorder recorder_;
};

class StepOnCuda final : public CudaCall {
 public:
  StepOnCuda(const Step& step, const CallTerms& terms, Operands operands, Recording& recording,
             const CpuResources& cpu)
      : step_(step), terms_(terms), operands_(operands), recording_(recording), cpu_(cpu) {}

  const Node& node() const override { return *step_.node; }
  Recorder& recorder() override { return recording_.recorder(); }
  DType type(int input) const override { return facts(input).type; }
  Shape shape(int input) const override { return facts(input).shape; }
  bool may_overwrite(int input) override { return terms_.operands[input].overwritable; }
  bool is_callers_memory(int input) override { return terms_.operands[input].is_state; }

  DeviceTensor input(int i) override {
    return {type(i), shape(i), recording_.ref_of(i, terms_.operands[i].same_buffer_as)};
  }

  const Tensor* known(int input) const override {
    const Facts& operand = facts(input);
    outcome().read[input] = true;
    return operand.known ? &operand.known->tensor() : nullptr;
  }

  const Tensor& host(int input) const override {
    if (const Tensor* elements = known(input)) return *elements;
    outcome().needed = input;
    throw SizeOnDevice{};
  }

  Shape dims(int input) const override {
    return facts(input).sizes ? *facts(input).sizes : to_shape(integers(input));
  }

  Dim new_count(int64_t capacity) override {
    const int slot = terms_.first_count + outcome().counts++;
    if (slot >= kMaxCounts) throw SizeOnDevice{};
    return counted_dim(slot, capacity);
  }

  Dim count_for_sum(const Shape& addends) override {
    outcome().addends = addends;
    int64_t most = 0;
    for (const Dim& addend : addends) most = checked_add(most, addend.capacity());
    return terms_.shared_count >= 0 ? counted_dim(terms_.shared_count, most) : new_count(most);
  }

  DeviceTensor output(int i, DType type, const Shape& shape) override {
    const DeviceTensor tensor{type, shape,
                              recorder().scratch(checked_mul(capacity(shape), dtype_size(type)))};
    set_output(i, tensor);
    return tensor;
  }

  void set_output(int i, const DeviceTensor& tensor) override {
    cpu_.check_rank(tensor.shape.size());
    if (wants_output(i)) recording_.set_result(i, tensor);
  }

  void undo_with(int input, const DeviceRef& log) override {
    const int tasks = static_cast<int>(recording_.recorder().segment().tasks.size());
    if (log) outcome().save = {tasks - 1, log.buffer, input};
  }

  void decline(std::string_view reason) override {
    outcome().kind = Outcome::Kind::kRefused;
    outcome().reason = reason;
  }

 private:
  Outcome& outcome() const { return recording_.outcome; }

  const Facts& facts(int input) const {
    if (!has_input(input)) throw invalid("input {} is missing", input);
    const Facts& operand = *operands_[input];
    if (operand.kind != ValueKind::kTensor) operand.known_or_outline().tensor();  // It throws.
    return operand;
  }

  const Step& step_;
  const CallTerms& terms_;
  Operands operands_;
  Recording& recording_;
  const CpuResources& cpu_;
};

// Nothing where that is a product of different counts.
std::optional<Dim> actual_bytes(const Facts& facts) {
  try {
    return product(facts.shape) * dtype_size(facts.type);
  } catch (const SizeOnDevice&) {
    return std::nullopt;
  }
}

DeviceRef destination(const CallTerms& terms, int64_t bytes, SegmentRecorder& recorder) {
  if (terms.binding < 0) return recorder.scratch(bytes);
  DeviceRef ref = recorder.add_buffer(
      {.bytes = bytes, .home = Home::kBound, .binding = terms.binding, .outlives = true});
  ref.buffer_alignment = terms.alignment;
  return ref;
}

DeviceTensor write_sizes(const CallTerms& terms, DType type, const Shape& shape, const Shape& sizes,
                         SegmentRecorder& recorder) {
  const DeviceRef out = destination(terms, std::ssize(sizes) * dtype_size(type), recorder);
  if constexpr (WINNOW_HAS_CUDA) launch_fusable({SizesPlan{sizes}, type, {}, out}, recorder);
  return {type, shape, out};
}

DeviceTensor copy_or_pack(const CallTerms& terms, const Facts& operand, Recording& recording) {
  SegmentRecorder& recorder = recording.recorder();
  const DeviceRef from = recording.ref_of(0, 0);
  const int64_t most = operand.capacity_bytes();
  const std::optional<Dim> bytes = actual_bytes(operand);
  const bool packs = terms.action == Action::kPack;
  if (packs && (!bytes || most <= recorder.tuning("max_packed_download_bytes")))
    return {operand.type, operand.shape, from};
  const DeviceRef to = packs ? recorder.add_buffer({.bytes = most, .home = Home::kMapped})
                             : destination(terms, most, recorder);
  if constexpr (WINNOW_HAS_CUDA) launch_copy_prefix(bytes.value_or(most), from, to, recorder);
  return {operand.type, operand.shape, to};
}

}  // namespace

Outcome record_step(const Step& step, const CallTerms& terms, Operands operands,
                    const LaunchLimits& limits, const CpuResources& cpu) {
  const bool involves_counts = std::ranges::any_of(
      operands, [](const Facts* facts) { return facts != nullptr && facts->involves_counts(); });
  Recording recording(operands, static_cast<int>(step.node->outputs.size()), limits,
                      involves_counts);
  Outcome& outcome = recording.outcome;
  try {
    StepOnCuda call(step, terms, operands, recording, cpu);
    step.custom != nullptr ? run_custom(*step.custom, call) : step.definition->cuda(call);
  } catch (const SizeOnDevice&) {
    outcome.kind = Outcome::Kind::kNeedsMore;
  }
  if (outcome.kind != Outcome::Kind::kDone)
    return {.kind = outcome.kind,
            .reason = outcome.reason,
            .needed = outcome.needed,
            .read = outcome.read};
  outcome.needed = -1;

  // What the host has not seen, only a kernel can refuse.
  bool has_unseen_integers = involves_counts;
  for (std::size_t i = 0; i < operands.size(); ++i)
    has_unseen_integers |= outcome.on_device[i] && !is_floating(operands[i]->type);
  return std::move(recording).finish(step.definition->may_fault && has_unseen_integers);
}

Outcome record_own_work(const CallTerms& terms, const Facts& operand, const LaunchLimits& limits) {
  const Facts* const operands[] = {&operand};
  Recording recording(operands, 1, limits, false);
  SegmentRecorder& recorder = recording.recorder();
  recording.set_result(
      0,
      terms.action == Action::kWriteSizes
          ? write_sizes(terms, operand.type, operand.shape, *operand.sizes, recorder)
      : terms.action == Action::kWriteExtents
          ? write_sizes(terms, DType::kInt64, {std::ssize(operand.shape)}, operand.shape, recorder)
          : copy_or_pack(terms, operand, recording));
  return std::move(recording).finish(false);
}

}  // namespace winnow
