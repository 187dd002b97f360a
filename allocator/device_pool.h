// Device and pinned memory. Every allocation names its stream and has an owner.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>

#include "core/portable.h"
#include "winnow/cuda.h"

struct CUmemPoolHandle_st;

namespace winnow {

class StreamFrees;

// Buffers keep their stream alive, since they are freed on it.
using SharedStream = std::shared_ptr<CUstream_st>;

// Dropping the last copy frees it in stream order, so work already enqueued may go on using it.
using DeviceMemory = std::shared_ptr<std::byte>;

// A private cudaMemPool_t, which keeps what is freed until it is trimmed. Thread-safe.
class DevicePool : public std::enable_shared_from_this<DevicePool> {
 public:
  // Must be owned by a shared_ptr. `limit` is on the bytes in use. Rounded up to the driver's unit
  // of 32 MiB, it also bounds what the pool reserves.
  DevicePool(int device, int64_t limit);
  ~DevicePool();
  DevicePool(const DevicePool&) = delete;
  DevicePool& operator=(const DevicePool&) = delete;

  // For work enqueued on `stream` from now on. Throws LimitExceeded past the limit, and
  // ResourceExhausted where the card is full.
  DeviceMemory allocate(int64_t bytes, const SharedStream& stream);

  int64_t limit() const { return limit_; }
  PoolStats stats() const;

  // Waits for the frees that streams have yet to reach, and hands unused memory back to the driver.
  void trim();

 private:
  void* take(int64_t bytes, CUstream_st* stream);

  CUmemPoolHandle_st* pool_ = nullptr;
  const std::unique_ptr<StreamFrees> frees_;
  std::mutex policy_mutex_;
  const int device_;
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

// Page-locked host memory, which kernels can address too. Freeing it waits for the device.
std::shared_ptr<std::byte> allocate_pinned(int64_t bytes);

}  // namespace winnow
