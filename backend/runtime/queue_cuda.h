#pragma once

#include "allocator/host_pool.h"
#include "backend/runtime/library_handles.h"
#include "backend/runtime/queue.h"

namespace winnow {

// Its staging memory counts against the limit of `host_memory`.
std::unique_ptr<Queue> make_cuda_queue(int device, std::shared_ptr<DevicePool> pool,
                                       std::shared_ptr<LibraryHandles> library_handles,
                                       HostPool& host_memory);

}  // namespace winnow
