#include "backend/tools/diff/tape.h"

#include <algorithm>

#include "core/dispatch.h"
#include "core/elements.h"
#include "cpu_kernels/reference/cast.h"

namespace winnow::diff {
namespace {

bool is_real(const Value& value) {
  return value.kind() == ValueKind::kTensor && is_one_of(FloatTypes{}, value.tensor().type());
}

Value convert(const Value& value, DType type, HostPool& memory) {
  if (value.tensor().type() == type) return value;
  Tensor converted = memory.allocate(type, value.tensor().extents());
  cast_reference(value.tensor(), converted);
  return converted;
}

Value widen(const Value& value, HostPool& memory) {
  return is_real(value) ? convert(value, DType::kFloat64, memory) : value;
}

std::vector<Value> widen(std::span<const Value> values, HostPool& memory) {
  std::vector<Value> wide;
  for (const Value& value : values) wide.push_back(widen(value, memory));
  return wide;
}

std::vector<Value> call_reference(const Step& step, std::span<const Value> inputs,
                                  CpuResources cpu) {
  // A step of its own, since what the tuned kernel has prepared is not for this one.
  const Step bare{.node = step.node, .definition = step.definition, .custom = step.custom};
  std::vector<const Value*> arguments;
  for (const ValueId id : step.node->inputs)
    arguments.push_back(id == kNoValue ? nullptr : &inputs[arguments.size()]);
  std::vector<Value> outputs(step.node->outputs.size());
  cpu.reference_kernels = true;
  call_cpu(bare, cpu, {arguments, outputs});
  return outputs;
}

// Whether the op means the same on doubles. Some define their result by their inputs' own type.
bool may_widen(const Step& step) {
  const Node& node = *step.node;
  if (!node.domain.empty() || step.definition->random) return false;
  if (node.op == "Cast") return dtype_from_code(node.integer("to")) != DType::kString;
  for (const char* part : {"BitCast", "Range", "Quantize", "Dequantize", "QLinear", "Sequence"})
    if (node.op.find(part) != std::string::npos) return false;
  return true;
}

// `native` has the inputs' own types.
std::vector<Value> call_wide(const Step& step, std::vector<Value> inputs,
                             std::span<const Value> native, const CpuResources& cpu) {
  const Node& node = *step.node;
  if (node.op == "Cast" && is_real(inputs[0]) &&
      is_one_of(FloatTypes{}, dtype_from_code(node.integer("to"))))
    return {inputs[0]};
  if (may_widen(step)) {
    try {
      return widen(call_reference(step, inputs, cpu), cpu.memory);
    } catch (const InvalidArgument&) {
      // It has no kernel for double, or else the call below meets the same error.
    }
  }
  for (std::size_t i = 0; i < inputs.size(); ++i)
    if (is_real(inputs[i]))
      inputs[i] = convert(
          inputs[i],
          i < native.size() && is_real(native[i]) ? native[i].tensor().type() : DType::kFloat32,
          cpu.memory);
  return widen(call_reference(step, inputs, cpu), cpu.memory);
}

bool draws_numbers(const Step& step, std::span<const Value> inputs) {
  constexpr std::size_t kTrainingMode = 2;
  if (step.custom != nullptr) return false;  // It is marked random only to keep it from folding.
  if (step.node->op != "Dropout") return step.definition->random;
  return step.node->inputs.size() > kTrainingMode &&
         inputs[kTrainingMode].kind() == ValueKind::kTensor &&
         to_int64s(inputs[kTrainingMode].tensor()) != Extents{0};
}

class TapeWriter final : public StepObserver {
 public:
  // With `native`, in double precision.
  TapeWriter(const Program& program, const Tape* native, bool tf32 = false)
      : program_(program), native_(native), tf32_(tf32), noise_(program.model().values.size()) {
    for (const ValueId id : program.model().main.inputs) noise_[id] = Noise{};
  }

  Tape record(const Request& request) && {
    const Model& model = program_.model();
    Frame frame;
    RunStats stats;
    Interpreter interpreter(program_, frame, request.cpu, stats);
    for (std::size_t i = 0; i < model.main.inputs.size(); ++i)
      frame.slots[model.main.inputs[i]].host = *request.inputs[i];
    for (ValueId id = 0; native_ != nullptr && id < std::ssize(model.values); ++id)
      if (frame.slots[id].host || program_.constant(id) != nullptr)
        frame.slots[id].host = widen(*interpreter.slot(id).host, request.cpu.memory);
    interpreter.observe_with(this);
    interpreter.run(program_.main());
    tape_.outputs = values_in(model.main.outputs, interpreter);
    for (const ValueId id : model.main.outputs) tape_.output_noise.push_back(noise_of(id));
    return std::move(tape_);
  }

  bool takes_over(const Step& step, Interpreter& interpreter) override {
    std::vector<ValueId> read = step.node->inputs;
    read.insert(read.end(), step.node->captures.begin(), step.node->captures.end());
    Execution& execution = tape_.executions[&step].emplace_back();
    execution.inputs = values_in(read, interpreter);
    for (const ValueId id : read)
      if (id != kNoValue) execution.total.add(noise_of(id));
    if (!step.bodies.empty()) return false;

    std::vector<Slot> outputs;
    for (Value& value : call(step, execution.inputs, interpreter.cpu()))
      outputs.push_back({std::move(value)});
    interpreter.set_outputs(step, outputs);
    return true;
  }

  void finished(const Step& step, Interpreter& interpreter) override {
    Execution& execution = tape_.executions[&step].back();
    execution.outputs = values_in(step.node->outputs, interpreter);
    Rounding precision = Rounding::kNone;
    for (const Value& value : execution.outputs)
      precision = std::max(precision, precision_of(value));
    // TF32 has the fraction of a float16.
    if (tf32_ && step.definition->cost == Cost::kHeavy && precision == Rounding::kFloat32)
      precision = Rounding::kFloat16;
    execution.own = {step.definition->exact ? Rounding::kNone : precision,
                     draws_numbers(step, execution.inputs)};

    Noise& total = execution.total;
    total.add(execution.own);
    if (!step.bodies.empty()) total.add(so_far_);
    if (total.rounding != Rounding::kNone) total.add({precision});
    so_far_.add(total);
    for (const ValueId id : step.node->outputs)
      if (id != kNoValue) noise_[id] = total;
  }

 private:
  std::vector<Value> call(const Step& step, const std::vector<Value>& inputs,
                          const CpuResources& cpu) const {
    if (native_ == nullptr) return call_reference(step, inputs, cpu);
    const Execution* native = native_->find(step, 0);
    return call_wide(step, inputs, native != nullptr ? native->inputs : std::vector<Value>{}, cpu);
  }

  // What goes in and out of a body is not traced, and may carry whatever noise there has been.
  Noise noise_of(ValueId id) const {
    return program_.constant(id) != nullptr ? Noise{} : noise_[id].value_or(so_far_);
  }

  const Program& program_;
  const Tape* native_;
  bool tf32_;
  Tape tape_;
  std::vector<std::optional<Noise>> noise_;
  Noise so_far_;
};

}  // namespace

const Execution* Tape::find(const Step& step, int64_t execution) const {
  const auto found = executions.find(&step);
  if (found == executions.end() || execution >= std::ssize(found->second)) return nullptr;
  return &found->second[execution];
}

Tape record_reference(const Program& program, const Request& request, bool tf32) {
  return TapeWriter(program, nullptr, tf32).record(request);
}

Tape record_in_fp64(const Program& program, const Request& request, const Tape& native) {
  return TapeWriter(program, &native).record(request);
}

std::vector<Value> call_in_fp64(const Step& step, std::span<const Value> inputs,
                                const CpuResources& cpu) {
  return call_wide(step, widen(inputs, cpu.memory), inputs, cpu);
}

std::vector<Value> values_in(std::span<const ValueId> ids, Interpreter& interpreter) {
  std::vector<Value> values;
  for (const ValueId id : ids)
    values.push_back(id == kNoValue ? Value{} : interpreter.slot(id).host.value_or(Value{}));
  return values;
}

}  // namespace winnow::diff
