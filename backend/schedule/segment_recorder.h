#pragma once

#include <limits>
#include <map>
#include <mutex>
#include <string>

#include "backend/schedule/segment.h"
#include "backend/schedule/tuning_values.h"

namespace winnow {

// What Recorder::advisor gives.
class Advisors {
 public:
  void* get(std::string_view key, std::shared_ptr<void> (*make)());

 private:
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<void>, std::less<>> made_;
};

// What launchers go by, besides their plans. It is the same for all of a session's runs.
struct LaunchLimits {
  DeviceTraits device;
  const TuningValues& tuning;
  int64_t memory_limit = std::numeric_limits<int64_t>::max();
  std::shared_ptr<Advisors> advisors;  // Null without a GPU.
};

// Collects the launch records of one node, as step 0, and the buffers that they name.
class SegmentRecorder final : public Recorder {
 public:
  // `sized_by_capacity` says that the buffers would be smaller if counts were read back first.
  explicit SegmentRecorder(const LaunchLimits& limits, bool sized_by_capacity = false)
      : limits_(limits), sized_by_capacity_(sized_by_capacity) {}

  const DeviceTraits& device() const override { return limits_.device; }
  int64_t tuning(std::string_view name) const override { return limits_.tuning[name]; }
  void* advisor(std::string_view key, std::shared_ptr<void> (*make)()) const override {
    return limits_.advisors ? limits_.advisors->get(key, make) : nullptr;
  }
  RunRef run() override { return {{Segment::kStateBuffer}, 0}; }
  DeviceRef scratch(int64_t bytes) override { return add_buffer({.bytes = bytes}); }
  DeviceRef zeroed_scratch(int64_t bytes) override;
  DeviceRef constant(const void* data, int64_t bytes) override;
  void fusable(const Fusable& form, const std::function<void()>& record) override;

  DeviceRef add_buffer(BufferSpec spec);
  Segment& segment() { return segment_; }

 private:
  void add(Launch&& launch) override;

  const LaunchLimits& limits_;
  bool sized_by_capacity_;
  Segment segment_;
};

// Makes a launch that was recorded so a part of a larger segment, in which it belongs to `step`
// and its buffers have the ids `buffers`.
Launch relocated(Launch launch, std::span<const int32_t> buffers, int64_t step);
Fusable relocated(Fusable form, std::span<const int32_t> buffers);

}  // namespace winnow
