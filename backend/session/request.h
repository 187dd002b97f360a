#pragma once

#include <vector>

#include "backend/executor/interpreter.h"
#include "backend/trace/deliver.h"

namespace winnow {

class QueueObserver;

// One call of run(), enqueue() or plan().
struct Request {
  CpuResources cpu;

  // By position. For an input on the device, a tensor whose `data` the host must not read.
  std::vector<const Value*> inputs;
  std::vector<bool> on_device;  // Empty if none is.

  bool delivers = false;  // Whether the outputs stay on the device, at `destinations`.
  std::vector<Destination> destinations;
  bool may_block = true;
  bool by_size = false;  // Whether small regions stay on the CPU.

  RunStats stats;
  StepObserver* observer = nullptr;  // With one, a run on the GPU is traced anew, and not kept.
  QueueObserver* queue_observer = nullptr;

  bool is_on_device(std::size_t input) const { return !on_device.empty() && on_device[input]; }

  BindingTable bindings() const {
    return {static_cast<int>(inputs.size()), static_cast<int>(destinations.size())};
  }
};

// The widest access that the address allows, up to a vector's.
inline int alignment_of(const void* address) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(address) | kVectorBytes;
  return static_cast<int>(bits & -bits);
}

inline bool overlap(const void* a, int64_t a_bytes, const void* b, int64_t b_bytes) {
  const auto first = reinterpret_cast<uintptr_t>(a), second = reinterpret_cast<uintptr_t>(b);
  return a_bytes > 0 && b_bytes > 0 && first < second + b_bytes && second < first + a_bytes;
}

}  // namespace winnow
