#pragma once

#include <memory>
#include <vector>

#include "backend/executor/slot.h"
#include "backend/schedule/segment.h"
#include "backend/schedule/tuning_values.h"

namespace winnow {

// Device memory as a run's values share it. It lives as long as one of them does.
struct Buffer {
  BufferSpec spec;
  bool writable = true;
  int32_t alignment = kVectorBytes;
  int other_holders = 0;  // Owners that are not values.

  // Its index in the current segment, or -1 until that uses it.
  int32_t id = -1;
};

// Collects launch records and the buffers that they name.
class SegmentBuilder final : public Recorder {
 public:
  SegmentBuilder(const DeviceTraits& device, const TuningValues& tuning, int64_t memory_limit);

  const DeviceTraits& device() const override { return device_; }
  int64_t tuning(std::string_view name) const override { return tuning_[name]; }
  RunRef run() override;
  DeviceRef scratch(int64_t bytes) override;
  DeviceRef zeroed_scratch(int64_t bytes) override;
  DeviceRef constant(const void* data, int64_t bytes) override;
  void fusable(const Fusable& form, const std::function<void()>& record) override;

  // What is recorded between begin and end belongs to `step`. `sized_by_capacity` says that its
  // buffers would be smaller if the counts were read back first.
  void begin(const Step* step, bool sized_by_capacity = false);
  void end();

  // Ends the step, and forgets its launches and counts.
  void abandon();

  // Makes what has been recorded for the step so far survive abandon().
  void keep();

  // A buffer that lives until the step ends, or for as long as a value holds it.
  DeviceRef add_buffer(BufferSpec spec);

  DeviceRef ref_of(const Remote& remote);
  std::shared_ptr<Buffer> buffer_of(const DeviceRef& ref) const;

  // Moves a buffer that only kernels have written from the arena to the caller's memory, if the
  // tensor is all of it. Says whether it did.
  bool move_to_caller(const DeviceRef& ref, int64_t bytes, int binding);

  Dim new_count(int64_t capacity);
  int add_download(const Download& download);

  bool idle() const { return segment_.tasks.empty() && segment_.downloads.empty(); }

  // Whether it should be run now, since unrolling a long loop has made it large.
  bool full() const;

  // Hands the segment over and starts another. Unless this is the run's last, each buffer that a
  // value still holds is moved out of the arena, to memory from `allocate`.
  Segment take(const std::function<DeviceMemory(int64_t bytes)>& allocate, bool last);

 private:
  void add(Launch&& launch) override;
  void start_segment();
  int32_t enlist(const std::shared_ptr<Buffer>& buffer);

  const DeviceTraits& device_;
  const TuningValues& tuning_;
  int64_t memory_limit_;

  Segment segment_;
  std::vector<std::weak_ptr<Buffer>> buffers_;

  std::vector<std::shared_ptr<Buffer>> step_buffers_;
  std::size_t kept_tasks_ = 0;
  std::size_t kept_counts_ = 0;
  bool sized_by_capacity_ = false;
};

}  // namespace winnow
