#pragma once

#include <vector>

#include "backend/executor/interpreter.h"

namespace winnow {

class QueueObserver;

// One call of run(), enqueue() or plan().
struct Request {
  // An output that stays on the device.
  struct DeviceOutput {
    int alignment;
    int replaces_input = -1;
  };

  CpuResources cpu;

  // By position. For an input on the device, a tensor whose `data` the host must not read.
  std::vector<const Value*> inputs;
  std::vector<bool> on_device;  // Empty if none is.

  std::vector<DeviceOutput> device_outputs;  // Empty where the outputs go to the host.
  bool may_block = true;
  bool by_size = false;  // Whether small regions stay on the CPU.

  RunStats stats;
  StepObserver* observer = nullptr;
  QueueObserver* queue_observer = nullptr;
  Plan* plan = nullptr;

  bool is_on_device(std::size_t input) const { return !on_device.empty() && on_device[input]; }

  // A run's bindings are its inputs' addresses, then its device outputs', then their extents'.
  int output_binding(std::size_t output) const { return static_cast<int>(inputs.size() + output); }
  int extents_binding(std::size_t output) const {
    return output_binding(device_outputs.size() + output);
  }
};

// The widest access that the address allows, up to a vector's.
inline int alignment_of(const void* address) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(address) | 16;
  return static_cast<int>(bits & -bits);
}

}  // namespace winnow
