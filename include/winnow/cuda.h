// Running on the caller's stream, with tensors that stay on the GPU. No CUDA header is needed.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "winnow/value.h"

struct CUstream_st;

namespace winnow {

// The same type as cudaStream_t. Null is the legacy default stream.
using CudaStream = CUstream_st*;

// A dense, row-major tensor in device memory.
struct CudaTensor {
  DType type = DType::kUndefined;
  Extents extents;
  void* data = nullptr;
  std::shared_ptr<void> owner;  // May be null. A run that uses the tensor holds it until it ends.
};

// An input that is on the host or on the device. With an empty name it is matched by position.
struct Feed {
  std::string name;
  std::variant<Value, CudaTensor> value;
};

// The caller's own device memory for an output. It may be exactly where an input is, which then
// gets the output, as a KV cache does; it must not overlap an input in any other way.
struct OutputBuffer {
  std::string name;
  void* data = nullptr;
  std::int64_t bytes = 0;
  std::shared_ptr<void> owner;  // May be null.
};

struct CudaOutput {
  // Where the shape depends on the data, `tensor.extents` is its upper bound, and the result is
  // dense by its actual shape, at the start of the buffer.
  CudaTensor tensor;

  // In that case, the actual length of each axis, in device memory that lasts as long as the
  // PendingRun. Otherwise null.
  const std::int64_t* actual_extents = nullptr;
};

// A run that is on a stream. Dropping it neither waits nor cancels.
class WINNOW_API PendingRun {
 public:
  // For later work on the same stream. Memory that winnow allocated belongs to `tensor.owner`, and
  // is freed in the order of that stream.
  const std::vector<CudaOutput>& outputs() const;

  // Whether the run has finished, so that wait() would return or throw at once.
  bool ready() const;

  // Waits, throws what went wrong on the device, and gives the outputs with their actual shapes.
  // For a captured run it cannot wait, and tells of the graph's last finished launch.
  std::vector<CudaTensor> wait() const;

  // The same, copied to the host.
  std::vector<Tensor> download() const;

  class State;
  explicit PendingRun(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

struct PoolStats {
  std::int64_t used_bytes = 0;
  std::int64_t peak_bytes = 0;
  std::int64_t reserved_bytes = 0;  // What the pool holds, in use or not.
};

class Gpu;

// One GPU's memory pool and generated kernels, for several sessions to share. Copies share it.
class WINNOW_API GpuPool {
 public:
  // A `limit_bytes` of 0 is whatever the card has. Throws DeviceError without such a GPU.
  explicit GpuPool(int device = 0, std::int64_t limit_bytes = 0);

  PoolStats stats() const;

  // Hands memory that nothing uses back to the driver.
  void trim() const;

 private:
  friend class Engine;
  std::shared_ptr<Gpu> gpu_;
};

// The number of usable GPUs: 0 with no driver, or in a build without CUDA.
WINNOW_API int gpu_count();

}  // namespace winnow
