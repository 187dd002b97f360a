#include "backend/schedule/segment_builder.h"

#include <cstring>

#include "core/errors.h"
#include "cuda_kernels/fusion/fusable.h"

namespace winnow {
namespace {

constexpr std::size_t kMaxSegmentSteps = 4096;

}  // namespace

SegmentBuilder::SegmentBuilder(const DeviceTraits& device, const TuningValues& tuning,
                               int64_t memory_limit)
    : device_(device), tuning_(tuning), memory_limit_(memory_limit) {
  start_segment();
}

void SegmentBuilder::start_segment() {
  segment_ = {.buffers = {{.bytes = sizeof(RunState), .zeroed = true}}};
  buffers_.assign(1, {});
}

RunRef SegmentBuilder::run() { return {{Segment::kStateBuffer}, std::ssize(segment_.steps) - 1}; }

DeviceRef SegmentBuilder::scratch(int64_t bytes) { return add_buffer({.bytes = bytes}); }

DeviceRef SegmentBuilder::zeroed_scratch(int64_t bytes) {
  return add_buffer({.bytes = bytes, .zeroed = true});
}

DeviceRef SegmentBuilder::constant(const void* data, int64_t bytes) {
  Tensor contents(DType::kUint8, {bytes});
  if (bytes > 0) std::memcpy(contents.mutable_data(), data, bytes);
  return add_buffer({.bytes = bytes, .contents = contents});
}

void SegmentBuilder::fusable(const Fusable& form, const std::function<void()>& record) {
  std::vector<Task>& tasks = segment_.tasks;
  const std::size_t first = tasks.size();
  record();
  if (tasks.size() == first) return;
  for (std::size_t i = first + 1; i < tasks.size(); ++i)
    tasks[first].launches.push_back(std::move(tasks[i].launches.front()));
  tasks.resize(first + 1);
  tasks[first].form = std::make_shared<Fusable>(form);
  tasks[first].may_fault = may_fault(form);
}

void SegmentBuilder::begin(const Step* step, bool sized_by_capacity) {
  segment_.steps.push_back(step);
  sized_by_capacity_ = sized_by_capacity;
  kept_counts_ = segment_.count_steps.size();
  keep();
}

void SegmentBuilder::keep() { kept_tasks_ = segment_.tasks.size(); }

void SegmentBuilder::end() {
  step_buffers_.clear();
  sized_by_capacity_ = false;
}

void SegmentBuilder::abandon() {
  segment_.tasks.resize(kept_tasks_);
  segment_.count_steps.resize(kept_counts_);
  end();
}

DeviceRef SegmentBuilder::add_buffer(BufferSpec spec) {
  if (sized_by_capacity_ && !spec.uploaded() &&
      spec.bytes > std::min(tuning_["max_capacity_bytes"], memory_limit_ / 4))
    throw SizeOnDevice{};
  if (spec.bytes > memory_limit_ && spec.home != BufferSpec::Home::kCaller)
    throw error<LimitExceeded>("{} more bytes would pass the device memory limit of {}", spec.bytes,
                               memory_limit_);
  step_buffers_.push_back(std::make_shared<Buffer>(Buffer{std::move(spec)}));
  return {enlist(step_buffers_.back())};
}

int32_t SegmentBuilder::enlist(const std::shared_ptr<Buffer>& buffer) {
  if (buffer->id < 0) {
    buffer->id = static_cast<int32_t>(buffers_.size());
    buffers_.push_back(buffer);
    segment_.buffers.push_back(buffer->spec);
  }
  return buffer->id;
}

DeviceRef SegmentBuilder::ref_of(const Remote& remote) {
  return {enlist(remote.buffer), remote.buffer->alignment, remote.offset};
}

std::shared_ptr<Buffer> SegmentBuilder::buffer_of(const DeviceRef& ref) const {
  return buffers_.at(ref.buffer).lock();
}

bool SegmentBuilder::move_to_caller(const DeviceRef& ref, int64_t bytes, int binding) {
  BufferSpec& spec = segment_.buffers[ref.buffer];
  if (spec.home != BufferSpec::Home::kArena || spec.uploaded() || spec.zeroed || ref.offset != 0 ||
      spec.bytes != bytes)
    return false;
  spec = {.bytes = bytes, .home = BufferSpec::Home::kCaller, .binding = binding, .outlives = true};
  return true;
}

Dim SegmentBuilder::new_count(int64_t capacity) {
  const auto slot = static_cast<int32_t>(segment_.count_steps.size());
  if (slot == RunState::kMaxCounts) throw SizeOnDevice{};
  segment_.count_steps.push_back(static_cast<int>(run().step));
  return counted_dim(slot, capacity);
}

int SegmentBuilder::add_download(const Download& download) {
  segment_.buffers[download.from.buffer].outlives = true;
  segment_.downloads.push_back(download);
  return static_cast<int>(segment_.downloads.size()) - 1;
}

void SegmentBuilder::add(Launch&& launch) {
  Task& task = segment_.tasks.emplace_back();
  task.launches.push_back(std::move(launch));
  if (segment_.steps.back() != nullptr) task.steps = {static_cast<int>(run().step)};
}

bool SegmentBuilder::full() const { return segment_.steps.size() >= kMaxSegmentSteps; }

Segment SegmentBuilder::take(const std::function<DeviceMemory(int64_t)>& allocate, bool last) {
  for (std::size_t id = 0; id < buffers_.size(); ++id) {
    const std::shared_ptr<Buffer> buffer = buffers_[id].lock();
    if (!buffer) continue;
    buffer->id = -1;
    BufferSpec& spec = segment_.buffers[id];
    if (last) continue;
    spec.outlives = true;
    if (spec.home != BufferSpec::Home::kArena) continue;
    spec.home = BufferSpec::Home::kOwn;
    spec.memory = allocate(spec.bytes);
    buffer->spec = {.bytes = spec.bytes, .home = spec.home, .memory = spec.memory};
  }
  Segment taken = std::move(segment_);
  start_segment();
  return taken;
}

}  // namespace winnow
