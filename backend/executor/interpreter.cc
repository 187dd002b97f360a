#include "backend/executor/interpreter.h"

#include <utility>

#include "backend/executor/control_flow.h"
#include "backend/executor/profile_range.h"

namespace winnow {

Interpreter::Interpreter(const Program& program, Frame& frame, const CpuResources& cpu,
                         RunStats& stats)
    : program_(program), frame_(frame), cpu_(cpu), stats_(stats) {
  frame_.slots.resize(program.model().values.size());
}

void Interpreter::run(const Block& block) {
  for (const Step& step : block.steps) {
    cpu_.check_cancelled();
    try {
      if (observer_ == nullptr || !observer_->takes_over(step, *this)) run_step(step);
      if (observer_ != nullptr) observer_->finished(step, *this);
    } catch (Error& error) {
      error.blame(step.node->name, step.node->op);
      throw;
    }
    release(step.dying);
  }
}

void Interpreter::run_step(const Step& step) {
  const ProfileRange range(step.node->name.c_str());
  if (!step.bodies.empty()) {
    report(step, Place::kHost, step.placement.reason);
    run_control_flow(step, *this);
  } else if (delegate_ != nullptr) {
    delegate_->run(step);
  } else {
    run_on_cpu(step);
    report(step, Place::kCpu, kCpuDeviceReason);
  }
}

void Interpreter::run_on_cpu(const Step& step) {
  const Node& node = *step.node;
  uint32_t overwritable = 0;
  frame_.arguments.assign(node.inputs.size(), nullptr);
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const ValueId id = node.inputs[i];
    if (id == kNoValue) continue;
    const Value*& argument = frame_.arguments[i];
    argument = program_.constant(id);
    if (argument == nullptr) argument = frame_.slots[id].borrowed;
    if (argument != nullptr) continue;
    argument = &frame_.slots[id].host.value();
    if (i < 32 && is_sole_owner(*argument)) overwritable |= uint32_t{1} << i;
  }
  frame_.results.clear();
  frame_.results.resize(node.outputs.size());
  call_cpu(step, cpu_,
           {.inputs = frame_.arguments,
            .outputs = frame_.results,
            .overwritable = overwritable & step.sole_last_inputs,
            .model_outputs = program_.model().main.outputs});
  for (std::size_t i = 0; i < node.outputs.size(); ++i)
    if (node.outputs[i] != kNoValue)
      frame_.slots[node.outputs[i]].host = std::move(frame_.results[i]);
  frame_.results.clear();
  ++stats_.cpu_nodes;
}

std::vector<Slot> Interpreter::call(const Block& body, std::vector<Slot> inputs) {
  const Graph& graph = *body.graph;
  if (inputs.size() != graph.inputs.size())
    throw error<InvalidModel>("its body takes {} inputs, but gets {}", graph.inputs.size(),
                              inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i)
    frame_.slots[graph.inputs[i]] = std::move(inputs[i]);
  run(body);
  std::vector<Slot> outputs;
  for (const ValueId output : graph.outputs) outputs.push_back(slot(output));
  release(body.leftovers);
  return outputs;
}

Slot& Interpreter::slot(ValueId id) {
  Slot& slot = frame_.slots[id];
  if (slot.borrowed != nullptr) slot.host = *std::exchange(slot.borrowed, nullptr);
  if (!slot.filled()) slot.host = program_.model().values[id].constant.value();
  return slot;
}

Slot* Interpreter::peek(ValueId id) {
  return frame_.slots[id].filled() ? &frame_.slots[id] : nullptr;
}

void Interpreter::release(std::span<const ValueId> values) {
  for (const ValueId id : values) frame_.slots[id].clear();
}

Slot Interpreter::apply(const std::shared_ptr<const Step>& helper, std::span<Slot> inputs,
                        const Step& owner) {
  if (delegate_ != nullptr) return delegate_->apply(helper, inputs, owner);
  frame_.arguments.clear();
  for (const Slot& input : inputs) frame_.arguments.push_back(&input.host.value());
  Value result;
  call_cpu(*helper, cpu_, {frame_.arguments, {&result, 1}});
  return {std::move(result)};
}

Tensor Interpreter::read(Slot& slot, const Step& reader, std::string_view what) {
  return delegate_ != nullptr ? delegate_->read(slot, reader, what) : slot.host->tensor();
}

Value Interpreter::outline(Slot& slot, const Step& reader) {
  return delegate_ != nullptr ? delegate_->outline(slot, reader) : *slot.host;
}

void Interpreter::reveal(Slot& slot, const Step& reader) {
  if (delegate_ != nullptr) slot.host = delegate_->reveal(slot, reader);
}

void Interpreter::replace(Slot& slot, const Value& value) {
  if (delegate_ != nullptr) delegate_->replace(slot, value);
  slot.host = value;
}

void Interpreter::set_outputs(const Step& step, std::span<Slot> outputs) {
  const std::vector<ValueId>& ids = step.node->outputs;
  if (outputs.size() < ids.size())
    throw error<InvalidModel>("it has {} outputs, but its body gives {}", ids.size(),
                              outputs.size());
  for (std::size_t i = 0; i < ids.size(); ++i)
    if (ids[i] != kNoValue) frame_.slots[ids[i]] = std::move(outputs[i]);
}

}  // namespace winnow
