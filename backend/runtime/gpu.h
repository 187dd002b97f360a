// The executor's whole view of the CUDA runtime, so that the rest of it builds without one.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "backend/schedule/schedule.h"
#include "cuda_kernels/fusion/compiled_kernels.h"
#include "winnow/cuda.h"

namespace winnow {

class QueueObserver;

// A stream with its arena, staging memory and CUDA graphs. It serves one run at a time.
class Queue {
 public:
  virtual ~Queue() = default;

  // Sends the next run to the caller's stream, or with none to the queue's own. Says whether that
  // stream is capturing.
  virtual bool use_stream(std::optional<CudaStream> stream) = 0;

  // For the next run. May be null.
  virtual void observe_with(QueueObserver* observer) = 0;

  // Memory that the caller will own.
  virtual DeviceMemory allocate_output(int64_t bytes) = 0;

  // Memory for a value that outlives its segment. `exact` asks for a fresh block of just that size.
  virtual DeviceMemory allocate(int64_t bytes, bool exact) = 0;

  // Makes room for the schedule, and gives the staging memory. The last one must have finished.
  virtual std::byte* reserve(const Schedule& schedule) = 0;

  virtual void submit(const Schedule& schedule, std::span<void* const> bindings) = 0;

  // The same, as a CUDA graph once the schedule has come often enough. Says whether it was.
  virtual bool replay(const std::shared_ptr<const Schedule>& schedule,
                      std::span<void* const> bindings) = 0;

  // Whether all that was submitted has finished.
  virtual bool idle() = 0;
  virtual void wait() = 0;

  // Copies finished results to the host, and waits.
  virtual void download(void* to, const void* from, int64_t bytes) = 0;
};

class Gpu {
 public:
  // Throws DeviceError where there is no such device. A `limit` of 0 is the card's memory.
  static std::shared_ptr<Gpu> open(int index, int64_t limit);

  virtual ~Gpu() = default;

  // Throws DeviceError in a forked child, which must touch nothing else of a GPU session.
  virtual void check_usable() const = 0;

  virtual int index() const = 0;
  virtual const std::string& name() const = 0;
  virtual const DeviceTraits& traits() const = 0;
  virtual int64_t memory_limit() const = 0;
  virtual PoolStats memory() const = 0;
  virtual void trim() = 0;

  virtual std::unique_ptr<Queue> make_queue() = 0;

  virtual CompiledKernels compile(std::span<const std::string> sources,
                                  const CompileSettings& settings) = 0;

  // Copies weights to the device, in chunks, and waits. No run may be using them when they go.
  virtual std::vector<DeviceMemory> upload(std::span<const Tensor> weights) = 0;
};

// Lets this thread allocate and load kernels while the caller is capturing one of its streams.
class RelaxedCapture {
 public:
  RelaxedCapture();
  ~RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  int previous_mode_ = 0;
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
