#include "backend/schedule/segment_recorder.h"

#include <cstring>

#include "core/errors.h"
#include "cuda_kernels/fusion/fusable.h"

namespace winnow {

void* Advisors::get(std::string_view key, std::shared_ptr<void> (*make)()) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<void>& advisor = made_[std::string(key)];
  if (!advisor) advisor = make();
  return advisor.get();
}

DeviceRef SegmentRecorder::zeroed_scratch(int64_t bytes) {
  return add_buffer({.bytes = bytes, .zeroed = true});
}

DeviceRef SegmentRecorder::constant(const void* data, int64_t bytes) {
  Tensor contents(DType::kUint8, {bytes});
  if (bytes > 0) std::memcpy(contents.mutable_data(), data, bytes);
  return add_buffer({.bytes = bytes, .contents = contents});
}

void SegmentRecorder::fusable(const Fusable& form, const std::function<void()>& record) {
  std::vector<Task>& tasks = segment_.tasks;
  const std::size_t first = tasks.size();
  record();
  if (tasks.size() == first) return;
  for (std::size_t i = first + 1; i < tasks.size(); ++i)
    for (Launch& launch : tasks[i].launches) tasks[first].launches.push_back(std::move(launch));
  tasks.resize(first + 1);
  tasks[first].form = std::make_shared<Fusable>(form);
}

DeviceRef SegmentRecorder::add_buffer(BufferSpec spec) {
  if (sized_by_capacity_ && !spec.uploaded() &&
      spec.bytes > std::min(tuning("max_capacity_bytes"), limits_.memory_limit / 4))
    throw SizeOnDevice{};
  if (spec.bytes > limits_.memory_limit && spec.home != BufferSpec::Home::kBound)
    throw error<LimitExceeded>("{} more bytes would pass the device memory limit of {}", spec.bytes,
                               limits_.memory_limit);
  segment_.buffers.push_back(std::move(spec));
  return {static_cast<int32_t>(segment_.buffers.size()) - 1};
}

void SegmentRecorder::add(Launch&& launch) {
  segment_.tasks.emplace_back().launches.push_back(std::move(launch));
}

Launch relocated(Launch launch, std::span<const int32_t> buffers, int64_t step) {
  for (Launch::Use& use : launch.uses) {
    if (use.ref.buffer == Segment::kStateBuffer)
      std::memcpy(launch.arguments.data() + use.argument_offset + offsetof(Run, step), &step,
                  sizeof(step));
    if (use.ref) use.ref.buffer = buffers[use.ref.buffer];
  }
  return launch;
}

Fusable relocated(Fusable form, std::span<const int32_t> buffers) {
  for_each_ref(form, [&](DeviceRef& ref) {
    if (ref) ref.buffer = buffers[ref.buffer];
  });
  return form;
}

}  // namespace winnow
