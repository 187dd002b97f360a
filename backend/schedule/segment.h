// The GPU work that a run has recorded since its last wait.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "allocator/device_pool.h"
#include "cuda_kernels/launch.h"

namespace winnow {

struct FusedGroup;
struct Step;

// What a DeviceRef's `buffer` indexes.
struct BufferSpec {
  enum class Home : uint8_t {
    kArena,
    kPinned,  // A kernel writes it straight into the host's staging memory.
    kOwn,     // `memory`: a weight, or a value that outlives the segment.
    kCaller,  // Entry `binding` of the addresses that come with each run.
  };

  int64_t bytes = 0;
  Home home = Home::kArena;
  DeviceMemory memory;
  int binding = -1;

  // How it starts out, if not unwritten: zeroed, as these elements, or as one of the run's inputs.
  bool zeroed = false;
  Tensor contents;
  int input = -1;

  bool outlives = false;  // Something reads it after the segment's last launch.
  std::string_view name;

  bool uploaded() const { return input >= 0 || contents.type() != DType::kUndefined; }
};

// One launch, or the launches of one primitive that a fused kernel can do instead.
struct Task {
  std::vector<Launch> launches;
  std::vector<int> steps;  // Indices into Segment::steps.
  std::shared_ptr<const Fusable> form;
  bool may_fault = true;  // Whether its launches can record a fault.

  // After fusion, a task is a copy of the unfused task `origin`, or else one generated kernel.
  int origin = -1;
  std::shared_ptr<const FusedGroup> group;
};

struct Download {
  DeviceRef from;
  int64_t bytes;
  std::string_view name;
};

struct Segment {
  static constexpr int32_t kStateBuffer = 0;

  std::vector<BufferSpec> buffers;
  std::vector<Task> tasks;
  std::vector<Download> downloads;
  std::vector<const Step*> steps;  // What Run::step indexes.
  std::vector<int> count_steps;    // For each count, the step that sets it.
};

}  // namespace winnow
