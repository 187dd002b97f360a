// The executor's whole view of the CUDA runtime, so that the rest of it builds without one.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "allocator/host_pool.h"
#include "backend/runtime/queue.h"
#include "cuda_kernels/fusion/compiled_kernels.h"
#include "winnow/cuda.h"
#include "winnow/device_scope.h"

namespace winnow {

class Advisors;

class Gpu {
 public:
  // Throws DeviceError where there is no such device. A `limit` of 0 is the card's memory.
  static std::shared_ptr<Gpu> open(int index, int64_t limit);

  virtual ~Gpu() = default;

  virtual int index() const = 0;
  virtual const std::string& name() const = 0;
  virtual const DeviceTraits& traits() const = 0;
  virtual std::shared_ptr<Advisors> advisors() const = 0;
  virtual int64_t memory_limit() const = 0;
  virtual PoolStats memory() const = 0;
  virtual void trim() = 0;

  virtual std::unique_ptr<Queue> make_queue(HostPool& host_memory) = 0;

  virtual CompiledKernels compile(std::span<const std::string> sources,
                                  const CompileSettings& settings) = 0;

  // Copies weights to the device, in chunks, and waits. No run may be using them when they go.
  virtual std::vector<DeviceMemory> upload(std::span<const Tensor> weights) = 0;
};

}  // namespace winnow
