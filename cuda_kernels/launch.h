// How a launcher describes work. It calls no CUDA function: it adds launch records, whose
// arguments name buffers that get their addresses later. The executor lays those out by liveness,
// and then launches the records or replays them as a CUDA graph.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "core/shape.h"
#include "cuda_kernels/run_state.cuh"

namespace winnow {

inline constexpr int kWarpSize = 32;
inline constexpr int kVectorBytes = 16;

// A place in a device buffer. As a kernel argument it becomes a pointer of the parameter's type;
// a pointer to const says that the kernel only reads it. The default becomes a null pointer.
struct DeviceRef {
  int32_t buffer = -1;
  int32_t buffer_alignment = kVectorBytes;
  int64_t offset = 0;  // In bytes.

  explicit operator bool() const { return buffer >= 0; }
  DeviceRef operator+(int64_t bytes) const { return {buffer, buffer_alignment, offset + bytes}; }
  bool operator==(const DeviceRef&) const = default;

  // The widest access that the address allows, up to kVectorBytes.
  int alignment() const {
    const int64_t bits = offset | buffer_alignment | kVectorBytes;
    return static_cast<int>(bits & -bits);
  }
};

// A dense tensor, row-major by its actual size, in a buffer that holds its capacity and no more.
struct DeviceTensor {
  DType type = DType::kUndefined;
  Shape shape;
  DeviceRef data;
};

struct DeviceTraits {
  int multiprocessors = 132;
  int compute_capability = 90;
  int max_shared_bytes = 227 * 1024;  // For one block. Turing has only 64 KB.
  int64_t l2_bytes = 50 << 20;
};

struct Grid {
  int64_t blocks;  // With none, the launch is skipped.
  int threads;
  int shared_bytes = 0;  // Dynamic. The executor opts in beyond 48 KB.
};

// Work that is not one of winnow's kernels, such as a cuBLAS call. It enqueues on `stream`, a
// cudaStream_t that may be capturing, and gets the address of each buffer, reads first.
struct ForeignCall {
  // One object for each `key` and stream, made on first use, such as a library's handle.
  using Handles = std::function<void*(std::string_view key, std::shared_ptr<void> (*make)())>;

  void* stream;
  std::span<void* const> addresses;
  Handles handles;
};

struct Launch {
  struct Use {
    DeviceRef ref;
    int32_t argument_offset;  // Where the address goes in `arguments`.
    bool writes;
  };

  const char* name = "";
  std::vector<Use> uses;

  const void* kernel = nullptr;
  Grid grid{};
  std::vector<std::byte> arguments;
  std::vector<int32_t> argument_offsets;

  std::function<void(const ForeignCall&)> foreign;  // In place of a kernel.

  void add_value(const void* value, std::size_t size);
  void add_pointer(DeviceRef ref, bool writes);
};

// What `Recorder::run` gives, to pass for a parameter of type Run.
struct RunRef {
  DeviceRef state;
  int64_t step;
};

// What a fused kernel needs to know to take in a launcher's work; see
// cuda_kernels/fusion/fusable.h.
struct Fusable;

class Recorder {
 public:
  virtual const DeviceTraits& device() const = 0;

  // An entry of the table in cuda_kernels/tuning.cc, or the session's override of it.
  virtual int64_t tuning(std::string_view name) const = 0;

  // Whether offsets up to `span` may be 32-bit. Tests turn this off for small inputs too.
  bool fits_32_bits(int64_t span) const { return span <= tuning("max_32_bit_span"); }

  // The session's one object for `key`, made on first use, through which a launcher can ask a
  // library about the card. Threads share it. Null where launches are only being described.
  virtual void* advisor(std::string_view /*key*/, std::shared_ptr<void> (* /*make*/)()) const {
    return nullptr;
  }

  virtual RunRef run() = 0;

  // Memory for this node's launches, aligned to 256 bytes.
  virtual DeviceRef scratch(int64_t bytes) = 0;

  // The same, all zero as the node's first launch starts. Its launches must leave it so again, on
  // every path, since nothing clears it between runs.
  virtual DeviceRef zeroed_scratch(int64_t bytes) = 0;

  // A read-only table that the host has computed. It costs no launch.
  virtual DeviceRef constant(const void* data, int64_t bytes) = 0;

  // Pointers go only in parameters of their own, never inside a struct. `name` is a literal that
  // tells the regime, such as "topk_warp_rows"; plans, profiles and tests see it.
  template <typename... Params, typename... Args>
  void launch(const char* name, void (*kernel)(Params...), Grid grid, const Args&... args) {
    static_assert(sizeof...(Params) == sizeof...(Args));
    Launch record;
    record.name = name;
    record.kernel = reinterpret_cast<const void*>(kernel);
    record.grid = grid;
    (add_argument<Params>(record, args), ...);
    add_kernel(std::move(record));
  }

  void call(const char* name, std::span<const DeviceRef> reads, std::span<const DeviceRef> writes,
            std::function<void(const ForeignCall&)> enqueue);

  // Says what the launches that `record` adds compute, so that a fused kernel may replace them.
  virtual void fusable(const Fusable& form, const std::function<void()>& record) = 0;

 protected:
  ~Recorder() = default;
  virtual void add(Launch&& launch) = 0;

 private:
  void add_kernel(Launch&& launch);
  static void add_run(Launch& record, RunRef run);

  template <typename Param, typename Arg>
  static void add_argument(Launch& record, const Arg& arg) {
    if constexpr (std::is_pointer_v<Param>) {
      record.add_pointer(arg, !std::is_const_v<std::remove_pointer_t<Param>>);
    } else if constexpr (std::is_same_v<Param, Run>) {
      add_run(record, arg);
    } else {
      static_assert(std::is_trivially_copyable_v<Param>);
      const Param value = arg;
      record.add_value(&value, sizeof(value));
    }
  }
};

}  // namespace winnow
