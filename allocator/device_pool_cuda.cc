#include <algorithm>
#include <limits>

#include "allocator/cuda_handles.h"
#include "allocator/device_pool.h"
#include "core/errors.h"

namespace winnow {
namespace {

// A default stream is that of the current device, and the caller may have chosen another since.
void free_on(int device, cudaStream_t stream, void* memory) {
  int current = device;
  if (cudaGetDevice(&current) != cudaSuccess) cudaGetLastError();
  if (current != device) cudaSetDevice(device);
  if (cudaFreeAsync(memory, stream) != cudaSuccess) cudaGetLastError();
  if (current != device) cudaSetDevice(current);
}

}  // namespace

DevicePool::DevicePool(int device, int64_t limit) : device_(device), limit_(limit) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  cudaMemPool_t created = nullptr;
  check_cuda(cudaMemPoolCreate(&created, &properties), "creating a memory pool");
  std::unique_ptr<CUmemPoolHandle_st, CudaDeleter<cudaMemPoolDestroy>> pool(created);

  // At the default of 0, any wait could hand memory back to the driver.
  uint64_t keep_everything = std::numeric_limits<uint64_t>::max();
  check_cuda(cudaMemPoolSetAttribute(created, cudaMemPoolAttrReleaseThreshold, &keep_everything),
             "setting up a memory pool");
  // Otherwise one run's stream could be made to wait for another's, to reuse its memory.
  int off = 0;
  check_cuda(cudaMemPoolSetAttribute(created, cudaMemPoolReuseAllowInternalDependencies, &off),
             "setting up a memory pool");
  pool_ = pool.release();
}

DevicePool::~DevicePool() { CudaDeleter<cudaMemPoolDestroy>{}(pool_); }

DeviceMemory DevicePool::allocate(int64_t bytes, const SharedStream& stream) {
  bytes = std::max<int64_t>(bytes, 1);
  int64_t used = used_;
  do {
    if (bytes > limit_ - used)
      throw error<LimitExceeded>(
          "{} more bytes would pass the device memory limit of {} ({} in use)", bytes, limit_,
          used);
  } while (!used_.compare_exchange_weak(used, used + bytes));

  void* address = nullptr;
  const cudaError_t status = cudaMallocFromPoolAsync(&address, bytes, pool_, stream.get());
  if (status != cudaSuccess) {
    used_ -= bytes;
    check_cuda(status, fmt::format("allocating {} bytes", bytes));
  }
  for (int64_t peak = peak_; peak < used + bytes;) peak_.compare_exchange_weak(peak, used + bytes);
  return {static_cast<std::byte*>(address),
          [pool = shared_from_this(), stream, bytes](std::byte* memory) {
            free_on(pool->device_, stream.get(), memory);
            pool->used_ -= bytes;
          }};
}

PoolStats DevicePool::stats() const {
  uint64_t reserved = 0;
  check_cuda(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemCurrent, &reserved),
             "reading a pool's size");
  return {used_, peak_, static_cast<int64_t>(reserved)};
}

void DevicePool::trim() { check_cuda(cudaMemPoolTrimTo(pool_, 0), "trimming a memory pool"); }

std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) {
  void* address = nullptr;
  check_cuda(cudaHostAlloc(&address, bytes, cudaHostAllocMapped | cudaHostAllocPortable),
             fmt::format("pinning {} bytes", bytes));
  return {static_cast<std::byte*>(address), CudaDeleter<cudaFreeHost>{}};
}

}  // namespace winnow
