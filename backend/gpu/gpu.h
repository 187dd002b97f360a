// The executor's whole view of the CUDA runtime, so that the rest of it builds without one.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "backend/gpu/schedule.h"

namespace winnow {

// A stream with its arena, staging memory and CUDA graphs. It serves one run at a time.
class Queue {
 public:
  virtual ~Queue() = default;

  // Memory for a value that outlives its segment. `exact` asks for a fresh block of just that size.
  virtual DeviceMemory allocate(int64_t bytes, bool exact) = 0;

  // Makes room for the schedule, and gives the staging memory. The last one must have finished.
  virtual std::byte* reserve(const Schedule& schedule) = 0;

  virtual void submit(const Schedule& schedule, std::span<void* const> bindings) = 0;

  // The same, as a CUDA graph once the schedule has come often enough. Says whether it was.
  virtual bool replay(const std::shared_ptr<const Schedule>& schedule,
                      std::span<void* const> bindings) = 0;

  virtual void wait() = 0;
};

class Gpu {
 public:
  // Throws DeviceError where there is no such device. A `limit` of 0 is the card's memory.
  static std::shared_ptr<Gpu> open(int index, int64_t limit);

  virtual ~Gpu() = default;

  virtual const std::string& name() const = 0;
  virtual const DeviceTraits& traits() const = 0;
  virtual int64_t memory_limit() const = 0;
  virtual DevicePool::Stats memory() const = 0;
  virtual void trim() = 0;

  virtual std::unique_ptr<Queue> make_queue() = 0;

  // Copies weights to the device, in chunks, and waits. No run may be using them when they go.
  virtual std::vector<DeviceMemory> upload(std::span<const Tensor> weights) = 0;
};

// Marks a span of host time for profilers such as Nsight Systems.
class ProfileRange {
 public:
  explicit ProfileRange(const char* name);
  ~ProfileRange();
  ProfileRange(const ProfileRange&) = delete;
  ProfileRange& operator=(const ProfileRange&) = delete;
};

}  // namespace winnow
