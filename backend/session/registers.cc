#include "backend/session/registers.h"

#include "backend/executor/profile_range.h"

namespace winnow {

void Registers::start(const Request& request) {
  inputs_ = request.inputs;
  clear();
}

bool Registers::has(int number) const {
  const std::size_t own = number - inputs_.size();
  return number >= 0 && (number < std::ssize(inputs_) || (own < values_.size() && values_[own]));
}

const Value& Registers::operator[](int number) const {
  return number < std::ssize(inputs_) ? *inputs_[number] : *values_[number - inputs_.size()];
}

void Registers::set(int number, Value value) {
  const std::size_t own = number - inputs_.size();
  if (own >= values_.size()) values_.resize(own + 1);
  values_[own] = std::move(value);
}

void Registers::release(int number) {
  if (has(number)) values_[number - inputs_.size()].reset();
}

void Registers::run(const CpuStep& step, const CpuResources& cpu) {
  const ProfileRange range(step.owner->name.c_str());
  uint32_t overwritable = 0;
  arguments_.clear();
  for (const auto& [number, value] : step.inputs) {
    if (number >= std::ssize(inputs_) && arguments_.size() < 32 && is_sole_owner((*this)[number]))
      overwritable |= uint32_t{1} << arguments_.size();
    arguments_.push_back(number >= 0 ? &(*this)[number] : value ? &*value : nullptr);
  }
  results_.assign(step.outputs.size(), {});
  try {
    call_cpu(*step.step, cpu, {arguments_, results_, overwritable & step.overwritable});
  } catch (Error& error) {
    results_.clear();
    error.blame(step.owner->name, step.owner->op);
    throw;
  }
  for (std::size_t i = 0; i < results_.size(); ++i)
    if (step.outputs[i] >= 0) set(step.outputs[i], std::move(results_[i]));
  results_.clear();
}

}  // namespace winnow
