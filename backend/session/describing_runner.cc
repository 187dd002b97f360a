#include "backend/session/describing_runner.h"

#include <algorithm>

namespace winnow {
namespace {

PlannedSegment describe(const GpuStep& step) {
  const Segment& segment = step.schedule->segment;
  PlannedSegment described{.arena_bytes = step.schedule->arena_bytes,
                           .wait_node = step.waiter != nullptr ? step.waiter->name : "",
                           .wait_reason = step.wait_reason};
  for (const BufferSpec& buffer : segment.buffers)
    if (buffer.host_register >= 0)
      described.uploads.push_back({std::string(buffer.name), buffer.bytes});
  for (const Task& task : segment.tasks) {
    std::vector<std::string> nodes;
    for (const int node : task.steps) nodes.emplace_back(segment.steps[node].name);
    for (const Launch& launch : task.launches) described.launches.push_back({launch.name, nodes});
  }
  for (const Download& download : segment.downloads)
    if (download.bytes > 0 && !download.name.empty())
      described.downloads.push_back({std::string(download.name), download.bytes});
  return described;
}

bool is_plain_count(const Dim& dim) {
  return !dim.is_known() && dim.scale == 1 && dim.offset == 0 && dim.low == 0 &&
         dim.high == dim.count_capacity;
}

}  // namespace

DescribingRunner::DescribingRunner(const Request& request, Plan& plan)
    : request_(request), plan_(plan) {
  registers_.start(request);
}

void DescribingRunner::give_up() const {
  lacked_stand_in_ = true;
  throw InvalidArgument("a value has no stand-in");
}

bool DescribingRunner::has_inputs(const CpuStep& step) const {
  return std::ranges::all_of(step.inputs, [&](const HostOperand& input) {
    return input.host_register < 0 || registers_.has(input.host_register);
  });
}

void DescribingRunner::run(const CpuStep& step) {
  is_one_segment_ = false;
  if (!has_inputs(step)) give_up();
  registers_.run(step, request_.cpu);
}

void DescribingRunner::run(const std::shared_ptr<const GpuStep>& step) {
  counts_ = std::exchange(pending_counts_, {});
  if (!step->schedule->is_empty()) plan_.segments.push_back(describe(*step));
}

void DescribingRunner::run(const Release& step) {
  for (const int number : step.registers) registers_.release(number);
}

void DescribingRunner::run(const Finish& /*step*/) {
  plan_.replayable = is_one_segment_ && plan_.segments.size() == 1;
}

const Value& DescribingRunner::value(int host_register) const {
  is_one_segment_ = false;
  if (!registers_.has(host_register)) give_up();
  return registers_[host_register];
}

int64_t DescribingRunner::count(int slot) const {
  if (!counts_.contains(slot)) give_up();
  return counts_.at(slot);
}

void DescribingRunner::set_value(int host_register, Value value) {
  registers_.set(host_register, std::move(value));
}

void DescribingRunner::compute_stand_ins(const CpuStep& step, std::span<const Facts> results) {
  if (!has_inputs(step)) return;
  try {
    registers_.run(step, request_.cpu);
  } catch (const InvalidArgument&) {
    return;  // Made-up inputs often hold a bad index, and most plans never need the values.
  }
  for (std::size_t i = 0; i < results.size(); ++i)
    for (std::size_t axis = 0; axis < results[i].shape.size(); ++axis)
      if (const Dim& dim = results[i].shape[axis]; is_plain_count(dim))
        pending_counts_.emplace(dim.count, registers_[step.outputs[i]].tensor().extents()[axis]);
}

}  // namespace winnow
