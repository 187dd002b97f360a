// GPU work as launch records over buffers that have no addresses yet: that of one node, or of all
// that a run enqueues between two waits.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "allocator/device_pool.h"
#include "cuda_kernels/launch.h"

namespace winnow {

struct FusedGroup;

// What a DeviceRef's `buffer` indexes.
struct BufferSpec {
  enum class Home : uint8_t {
    kScratch,  // It lasts for one segment, and make_schedule finds its place.
    kMapped,   // A kernel writes it straight into the host's staging memory.
    kWeight,   // `memory`.
    kBound,    // Entry `binding` of the addresses that come with each run.
  };

  int64_t bytes = 0;
  Home home = Home::kScratch;
  DeviceMemory memory;
  int binding = -1;

  // How it starts out, if not unwritten: as zeros, which its kernels also leave behind; as these
  // elements, which no kernel writes; or as the value in one of the run's host registers.
  bool zeroed = false;
  Tensor contents;
  int host_register = -1;

  bool outlives = false;  // Something reads it after the segment's last launch.
  std::string_view name;

  bool is_constant() const { return contents.type() != DType::kUndefined; }
  bool uploaded() const { return host_register >= 0 || is_constant(); }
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

// Both are empty for the executor's own work.
struct NodeName {
  const char* name = "";
  const char* op = "";

  auto operator<=>(const NodeName&) const = default;
};

struct Segment {
  static constexpr int32_t kStateBuffer = 0;  // The queue's RunState.

  // Not a default member initialiser, which g++ 12 can free twice if an allocation fails.
  Segment() : buffers(1) {}

  std::vector<BufferSpec> buffers;
  std::vector<Task> tasks;
  std::vector<Download> downloads;
  std::vector<NodeName> steps;   // What Run::step indexes.
  std::vector<int> count_steps;  // For each count, the step that sets it.
};

}  // namespace winnow
