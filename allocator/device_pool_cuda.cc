#include <algorithm>
#include <limits>
#include <thread>

#include "allocator/cuda_handles.h"
#include "allocator/device_pool.h"
#include "allocator/stream_frees.h"
#include "core/errors.h"

namespace winnow {
namespace {

// A pool grows by this much at a time.
constexpr int64_t kReservationBytes = 32 << 20;

int64_t max_reserved_bytes(int64_t limit) { return round_up(limit, kReservationBytes); }

cudaError_t allow_waits_between_streams(cudaMemPool_t pool, bool allowed) {
  int value = allowed ? 1 : 0;
  return cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &value);
}

}  // namespace

DevicePool::DevicePool(int device, int64_t limit)
    : frees_(std::make_unique<StreamFrees>()), device_(device), limit_(limit) {
  const DeviceScope scope(device_);
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  properties.maxSize = max_reserved_bytes(limit);
  cudaMemPool_t created = nullptr;
  check_cuda(cudaMemPoolCreate(&created, &properties), "creating a memory pool");
  std::unique_ptr<CUmemPoolHandle_st, CudaDeleter<cudaMemPoolDestroy>> pool(created);

  // At the default of 0, any wait could hand memory back to the driver.
  uint64_t keep_everything = std::numeric_limits<uint64_t>::max();
  check_cuda(cudaMemPoolSetAttribute(created, cudaMemPoolAttrReleaseThreshold, &keep_everything),
             "setting up a memory pool");
  // Otherwise one run's stream could be made to wait for another's, to reuse its memory.
  check_cuda(allow_waits_between_streams(created, false), "setting up a memory pool");
  pool_ = pool.release();
}

DevicePool::~DevicePool() {
  try {
    frees_->flush(DeviceScope(device_));
  } catch (const std::exception&) {
    // The device is lost, and its memory with it.
  }
  CudaDeleter<cudaMemPoolDestroy>{device_}(pool_);
}

DeviceMemory DevicePool::allocate(int64_t bytes, const SharedStream& stream) {
  bytes = std::max<int64_t>(bytes, 1);
  const DeviceScope scope(device_);
  used_ -= frees_->catch_up(stream.get());
  if (bytes > limit_ - used_) used_ -= frees_->flush(scope);
  int64_t used = used_;
  do {
    if (bytes > limit_ - used)
      throw error<LimitExceeded>(
          "{} more bytes would pass the device memory limit of {} ({} in use)", bytes, limit_,
          used);
  } while (!used_.compare_exchange_weak(used, used + bytes));

  void* address = nullptr;
  try {
    address = take(bytes, stream.get());
  } catch (...) {
    used_ -= bytes;
    throw;
  }
  for (int64_t peak = peak_; peak < used + bytes;) peak_.compare_exchange_weak(peak, used + bytes);
  return {static_cast<std::byte*>(address),
          [pool = shared_from_this(), stream, bytes,
           thread = std::this_thread::get_id()](std::byte* memory) {
            const DeviceScope scope(pool->device_, std::nothrow);
            if (!scope.usable()) return;
            // Another thread's default stream has no handle here, but the legacy one waits for it.
            const bool is_others =
                stream.get() == cudaStreamPerThread && thread != std::this_thread::get_id();
            pool->used_ -= pool->frees_->free({memory, bytes, is_others ? nullptr : stream.get()});
          }};
}

void* DevicePool::take(int64_t bytes, cudaStream_t stream) {
  void* address = nullptr;
  cudaError_t status = cudaMallocFromPoolAsync(&address, bytes, pool_, stream);
  if (status == cudaErrorMemoryAllocation) cudaGetLastError();
  if (status == cudaErrorMemoryAllocation &&
      stats().reserved_bytes + bytes > max_reserved_bytes(limit_)) {
    // The rest of the pool is freed on streams that are still busy. Better to follow them than
    // fail.
    const std::lock_guard lock(policy_mutex_);
    check_cuda(allow_waits_between_streams(pool_, true), "setting up a memory pool");
    status = cudaMallocFromPoolAsync(&address, bytes, pool_, stream);
    if (allow_waits_between_streams(pool_, false) != cudaSuccess || status != cudaSuccess)
      cudaGetLastError();
    if (status == cudaErrorMemoryAllocation)
      throw error<LimitExceeded>("{} more bytes do not fit within the device memory limit of {}",
                                 bytes, limit_);
  }
  if (status != cudaSuccess) check_cuda(status, fmt::format("allocating {} bytes", bytes));
  return address;
}

PoolStats DevicePool::stats() const {
  const DeviceScope scope(device_);
  uint64_t reserved = 0;
  check_cuda(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &reserved),
             "reading a pool's size");
  return {used_, peak_, static_cast<int64_t>(reserved)};
}

void DevicePool::trim() {
  const DeviceScope scope(device_);
  used_ -= frees_->flush(scope);
  frees_->wait();
  check_cuda(cudaMemPoolTrimTo(pool_, 0), "trimming a memory pool");
}

std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) {
  const DeviceScope scope(current_device());
  void* address = nullptr;
  check_cuda(cudaHostAlloc(&address, bytes, cudaHostAllocMapped | cudaHostAllocPortable),
             fmt::format("pinning {} bytes", bytes));
  return {static_cast<std::byte*>(address), CudaDeleter<cudaFreeHost>{}};
}

}  // namespace winnow
