// Device memory, its pools, and pinned memory.
#include "tests/gpusim/device/limits.h"
#include "tests/gpusim/runtime/streams.h"

namespace gpusim {
namespace {

// Only a pool's accounts are modelled: its memory is never really reused.
struct Pool {
  void release_down_to(uint64_t kept) { reserved = std::max(used, std::min(reserved, kept)); }

  uint64_t limit = kDeviceBytes;
  uint64_t used = 0;
  uint64_t used_high = 0;
  uint64_t reserved = 0;
  uint64_t reserved_high = 0;
  uint64_t release_threshold = 0;
  std::map<cudaMemPoolAttr, int> reuse_policies;
};

struct Pools : Handles<cudaMemPool_t, Pool> {
  Pools() { --totals().live_handles; }  // The default pool is not the program's to destroy.

  const cudaMemPool_t device_default = add(std::make_shared<Pool>());
  std::map<uint64_t, std::shared_ptr<Pool>> owners;          // By the allocation's address.
  std::map<uint64_t, std::shared_ptr<Allocation>> captured;  // Allocated by a graph's node.
};

Pools& pools() { return immortal<Pools>(); }

uint64_t free_device_bytes() { return kDeviceBytes - totals().live_device_bytes; }

std::shared_ptr<Allocation> allocate(Allocation::Kind kind, uint64_t bytes) {
  require(!allocation_fails() && bytes <= free_device_bytes(), cudaErrorMemoryAllocation);
  std::shared_ptr<Allocation> allocation = memory().create(kind, bytes);
  require(allocation != nullptr, cudaErrorMemoryAllocation);
  count(kind == Allocation::kDevice ? Counters{.device_allocations = 1}
                                    : Counters{.pinned_allocations = 1});
  return allocation;
}

cudaError_t allocate_now(const char* name, void** pointer, Allocation::Kind kind, size_t bytes) {
  return api(name, [&] {
    require(pointer != nullptr);
    forbid_during_capture();
    *pointer = nullptr;
    if (bytes == 0) return;
    const std::shared_ptr<Allocation> allocation = allocate(kind, bytes);
    memory().insert(allocation);
    watch_host_accesses();
    *pointer = reinterpret_cast<void*>(allocation->address);
  });
}

// To the order checker, allocating or freeing in a stream is a write of every byte.
void claim(Allocation& allocation) {
  if (!options().checks) return;
  memory().touch(allocation);
  allocation.footprint(Access::kWrite).bytes.assign({0, allocation.size}, true);
  allocation.footprint(Access::kWrite).widen({0, allocation.size});
}

void* allocate_in_stream(size_t bytes, const std::shared_ptr<Pool>& pool, cudaStream_t stream) {
  if (bytes == 0) return nullptr;
  require(bytes <= pool->limit - pool->used, cudaErrorMemoryAllocation);
  const std::shared_ptr<Allocation> allocation = allocate(Allocation::kDevice, bytes);
  if (find_stream(stream).capturing()) {
    pools().captured[allocation->address] = allocation;
  } else {
    pools().owners[allocation->address] = pool;
    pool->used += bytes;
    pool->used_high = std::max(pool->used_high, pool->used);
    pool->reserved = std::max(pool->reserved, pool->used);
    pool->reserved_high = std::max(pool->reserved_high, pool->reserved);
  }
  enqueue(stream, {cudaGraphNodeTypeMemAlloc, "cudaMallocAsync", [allocation] {
                     memory().insert(allocation);
                     allocation->written.assign({0, allocation->size}, false);
                     claim(*allocation);
                   }});
  return reinterpret_cast<void*>(allocation->address);
}

Allocation& allocation_to_free(const void* pointer, Allocation::Kind kind) {
  const auto address = reinterpret_cast<uint64_t>(pointer);
  Allocation* allocation = memory().find(address);
  const bool managed = allocation != nullptr && allocation->kind == Allocation::kManaged;
  if (allocation == nullptr || allocation->address != address ||
      (managed ? Allocation::kDevice : allocation->kind) != kind) {
    fault(format("%s: invalid or double free: %p is not the start of a live allocation of its kind",
                 current_call(), pointer));
  }
  return *allocation;
}

void release(const Allocation& allocation, const char* call) {
  if (const auto owner = pools().owners.extract(allocation.address)) {
    Pool& pool = *owner.mapped();
    pool.used -= allocation.size;
    pool.release_down_to(pool.release_threshold);
  }
  memory().remove(allocation, call);
}

cudaError_t free_now(const char* name, void* pointer, Allocation::Kind kind) {
  return infallible_api(name, [&] {
    if (pointer == nullptr) return;
    forbid_during_capture();
    const Allocation& allocation = allocation_to_free(pointer, kind);
    if (pools().owners.contains(allocation.address)) {
      stream_order().check_idle(allocation, name);  // For a pool's memory, cudaFree does not wait.
    } else {
      wait_for_device();
    }
    release(allocation, name);
  });
}

uint64_t* pool_counter(Pool& pool, cudaMemPoolAttr attribute) {
  switch (attribute) {
    case cudaMemPoolAttrReleaseThreshold:
      return &pool.release_threshold;
    case cudaMemPoolAttrReservedMemCurrent:
      return &pool.reserved;
    case cudaMemPoolAttrReservedMemHigh:
      return &pool.reserved_high;
    case cudaMemPoolAttrUsedMemCurrent:
      return &pool.used;
    case cudaMemPoolAttrUsedMemHigh:
      return &pool.used_high;
    default:
      return nullptr;
  }
}

}  // namespace

GPUSIM_EXPORT cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return allocate_now(__func__, pointer, Allocation::kDevice, bytes);
}

GPUSIM_EXPORT cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return allocate_now(__func__, pointer, Allocation::kPinned, bytes);
}

GPUSIM_EXPORT cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return allocate_now(__func__, pointer, Allocation::kPinned, bytes);
}

GPUSIM_EXPORT cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width,
                                          size_t height) {
  constexpr size_t kPitchAlignment = 512;
  *pitch = (width + kPitchAlignment - 1) / kPitchAlignment * kPitchAlignment;
  return allocate_now(__func__, pointer, Allocation::kDevice, *pitch * height);
}

GPUSIM_EXPORT cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned) {
  return allocate_now(__func__, pointer, Allocation::kManaged, bytes);
}

GPUSIM_EXPORT cudaError_t cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation, unsigned,
                                               cudaStream_t stream) {
  return api(__func__, [&] { find_stream(stream); });
}

GPUSIM_EXPORT cudaError_t cudaFree(void* pointer) {
  return free_now(__func__, pointer, Allocation::kDevice);
}

GPUSIM_EXPORT cudaError_t cudaFreeHost(void* pointer) {
  return free_now(__func__, pointer, Allocation::kPinned);
}

GPUSIM_EXPORT cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned) {
  return api(__func__, [&] {
    const auto address = reinterpret_cast<uint64_t>(pointer);
    require(pointer != nullptr && bytes != 0);
    forbid_during_capture();
    require(memory().find(address) == nullptr && memory().find(address + bytes - 1) == nullptr,
            cudaErrorHostMemoryAlreadyRegistered);
    memory().insert(memory().create(Allocation::kRegistered, bytes, pointer));
  });
}

GPUSIM_EXPORT cudaError_t cudaHostUnregister(void* pointer) {
  return free_now(__func__, pointer, Allocation::kRegistered);
}

GPUSIM_EXPORT cudaError_t cudaHostGetDevicePointer(void** mapped, void* host, unsigned flags) {
  return api(__func__, [&] {
    const Allocation* allocation = memory().find(reinterpret_cast<uint64_t>(host));
    require(allocation != nullptr && allocation->on_host() && flags == 0);
    *mapped = host;
  });
}

GPUSIM_EXPORT cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes,
                                                   const void* pointer) {
  return api(__func__, [&] {
    const Allocation* allocation = memory().find(reinterpret_cast<uint64_t>(pointer));
    *attributes = {cudaMemoryTypeUnregistered, cudaInvalidDeviceId};
    if (allocation == nullptr) return;
    void* same = const_cast<void*>(pointer);
    *attributes = {cudaMemoryTypeDevice, 0, same};
    if (allocation->on_host()) *attributes = {cudaMemoryTypeHost, 0, same, same};
    if (allocation->kind == Allocation::kManaged) attributes->type = cudaMemoryTypeManaged;
  });
}

GPUSIM_EXPORT cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return api(__func__, [&] {
    if (free != nullptr) *free = free_device_bytes();
    if (total != nullptr) *total = kDeviceBytes;
  });
}

GPUSIM_EXPORT cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t bytes, cudaMemPool_t pool,
                                                  cudaStream_t stream) {
  return api(__func__, [&] { *pointer = allocate_in_stream(bytes, pools().share(pool), stream); });
}

GPUSIM_EXPORT cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return api(__func__, [&] {
    *pointer = allocate_in_stream(bytes, pools().share(pools().device_default), stream);
  });
}

GPUSIM_EXPORT cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return infallible_api(__func__, [&] {
    if (pointer == nullptr) return;
    const bool from_graph = pools().captured.erase(reinterpret_cast<uint64_t>(pointer)) != 0;
    if (find_stream(stream).capturing() && !from_graph) {
      fault_in_capture("the memory was not allocated by a graph");
    }
    enqueue(stream, {cudaGraphNodeTypeMemFree, "cudaFreeAsync", [pointer] {
                       Allocation& allocation = allocation_to_free(pointer, Allocation::kDevice);
                       claim(allocation);
                       release(allocation, "cudaFreeAsync");
                     }});
  });
}

GPUSIM_EXPORT cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool,
                                            const cudaMemPoolProps* properties) {
  return api(__func__, [&] {
    require(properties->allocType == cudaMemAllocationTypePinned);
    if (properties->location.type != cudaMemLocationTypeDevice)
      not_modelled("pools of host memory");
    require_device(properties->location.id);
    *pool = pools().add(std::make_shared<Pool>());
    if (properties->maxSize != 0) pools()[*pool].limit = properties->maxSize;
  });
}

GPUSIM_EXPORT cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return infallible_api(__func__, [&] {
    require(pool != pools().device_default);
    pools().remove(pool);
  });
}

GPUSIM_EXPORT cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return api(__func__, [&] {
    require_device(device);
    *pool = pools().device_default;
  });
}

GPUSIM_EXPORT cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return cudaDeviceGetDefaultMemPool(pool, device);
}

GPUSIM_EXPORT cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept) {
  return api(__func__, [&] { pools()[pool].release_down_to(kept); });
}

GPUSIM_EXPORT cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute,
                                                  void* value) {
  return api(__func__, [&] {
    Pool& pool = pools()[handle];
    if (const uint64_t* counter = pool_counter(pool, attribute)) {
      *static_cast<uint64_t*>(value) = *counter;
    } else {
      *static_cast<int*>(value) = pool.reuse_policies.try_emplace(attribute, 1).first->second;
    }
  });
}

GPUSIM_EXPORT cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute,
                                                  void* value) {
  return api(__func__, [&] {
    Pool& pool = pools()[handle];
    uint64_t* counter = pool_counter(pool, attribute);
    if (counter == nullptr) {
      pool.reuse_policies[attribute] = *static_cast<int*>(value);
    } else if (counter == &pool.release_threshold) {
      *counter = *static_cast<uint64_t*>(value);
    } else {  // A high-water mark can only be reset.
      require(*static_cast<uint64_t*>(value) == 0);
      require(counter == &pool.used_high || counter == &pool.reserved_high);
      *counter = counter == &pool.used_high ? pool.used : pool.reserved;
    }
  });
}

}  // namespace gpusim
