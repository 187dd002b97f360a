// Device memory, its pools, and pinned memory.
#include "tests/gpusim/device/limits.h"
#include "tests/gpusim/runtime/pool.h"

namespace gpusim {
namespace {

struct Pools : Handles<cudaMemPool_t, Pool> {
  cudaMemPool_t default_of(int device) {
    cudaMemPool_t& handle = defaults[device];
    if (handle == nullptr) {
      handle = add(std::make_shared<Pool>(Pool{.device = device}));
      --totals().live_handles;  // It is not the program's to destroy.
    }
    return handle;
  }

  std::map<int, cudaMemPool_t> defaults;
  std::map<uint64_t, std::shared_ptr<Pool>> owners;          // By the allocation's address.
  std::map<uint64_t, std::shared_ptr<Allocation>> captured;  // Allocated by a graph's node.
};

Pools& pools() { return immortal<Pools>(); }

uint64_t free_device_bytes() { return kDeviceBytes - totals().live_device_bytes; }

std::shared_ptr<Allocation> allocate(Allocation::Kind kind, uint64_t bytes) {
  require(!allocation_fails() && bytes <= free_device_bytes(), cudaErrorMemoryAllocation);
  std::shared_ptr<Allocation> allocation = memory().create(kind, bytes);
  require(allocation != nullptr, cudaErrorMemoryAllocation);
  allocation->device = current_device();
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
  Stream& on = find_stream(stream);
  if (!on.capturing()) {
    forbid_during_capture();
    order_with_default_stream(on);
    pool->make_room(bytes, on);
  }
  const std::shared_ptr<Allocation> allocation = allocate(Allocation::kDevice, bytes);
  allocation->device = pool->device;
  if (on.capturing()) {
    pools().captured[allocation->address] = allocation;
  } else {
    pools().owners[allocation->address] = pool;
    pool->take(bytes, on);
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

void return_to_pool(uint64_t address, uint64_t bytes, const Clock& freed) {
  if (const auto owner = pools().owners.extract(address)) owner.mapped()->give_back(bytes, freed);
}

// Reading or changing a pool is among the calls that a capture may forbid.
Pool& settled_pool(cudaMemPool_t handle) {
  forbid_during_capture();
  Pool& pool = pools()[handle];
  pool.release_down_to(pool.release_threshold);
  return pool;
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
    return_to_pool(allocation.address, allocation.size, {});
    memory().remove(allocation, name);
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
    *attributes = {cudaMemoryTypeDevice, allocation->device, same};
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
    const cudaMemPool_t pool = pools().default_of(find_stream(stream).device);
    *pointer = allocate_in_stream(bytes, pools().share(pool), stream);
  });
}

GPUSIM_EXPORT cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return infallible_api(__func__, [&] {
    if (pointer == nullptr) return;
    const auto address = reinterpret_cast<uint64_t>(pointer);
    const Stream& on = find_stream(stream);
    const bool from_graph = pools().captured.erase(address) != 0;
    if (on.capturing() && !from_graph) fault_in_capture("the memory was not allocated by a graph");
    if (!on.capturing()) forbid_during_capture();
    const uint64_t bytes = from_graph ? 0 : allocation_to_free(pointer, Allocation::kDevice).size;
    enqueue(stream, {cudaGraphNodeTypeMemFree, "cudaFreeAsync", [pointer] {
                       Allocation& allocation = allocation_to_free(pointer, Allocation::kDevice);
                       claim(allocation);
                       memory().remove(allocation, "cudaFreeAsync");
                     }});
    return_to_pool(address, bytes, on.clock);
  });
}

GPUSIM_EXPORT cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool,
                                            const cudaMemPoolProps* properties) {
  return api(__func__, [&] {
    require(properties->allocType == cudaMemAllocationTypePinned);
    if (properties->location.type != cudaMemLocationTypeDevice)
      not_modelled("pools of host memory");
    require_device(properties->location.id);
    require(!card_has("no-pools"), cudaErrorNotSupported);
    forbid_during_capture();
    *pool = pools().add(std::make_shared<Pool>(Pool{.device = properties->location.id}));
    if (properties->maxSize != 0) pools()[*pool].limit = whole_pool_units(properties->maxSize);
  });
}

GPUSIM_EXPORT cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  return infallible_api(__func__, [&] {
    require(pool != pools().default_of(pools()[pool].device));
    forbid_during_capture();
    pools().remove(pool);
  });
}

GPUSIM_EXPORT cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return api(__func__, [&] {
    require_device(device);
    *pool = pools().default_of(device);
  });
}

GPUSIM_EXPORT cudaError_t cudaDeviceGetMemPool(cudaMemPool_t* pool, int device) {
  return cudaDeviceGetDefaultMemPool(pool, device);
}

GPUSIM_EXPORT cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept) {
  return api(__func__, [&] { settled_pool(pool).release_down_to(kept); });
}

GPUSIM_EXPORT cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute,
                                                  void* value) {
  return api(__func__, [&] {
    Pool& pool = settled_pool(handle);
    if (const uint64_t* counter = pool_counter(pool, attribute)) {
      *static_cast<uint64_t*>(value) = *counter;
    } else {
      *static_cast<int*>(value) = pool.policy(attribute);
    }
  });
}

GPUSIM_EXPORT cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t handle, cudaMemPoolAttr attribute,
                                                  void* value) {
  return api(__func__, [&] {
    Pool& pool = settled_pool(handle);
    uint64_t* counter = pool_counter(pool, attribute);
    if (counter == nullptr) {
      pool.policy(attribute) = *static_cast<int*>(value);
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
