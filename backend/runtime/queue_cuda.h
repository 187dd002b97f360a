#pragma once

#include "allocator/host_pool.h"
#include "backend/runtime/queue.h"

namespace winnow {

// Its staging memory counts against the limit of `host_memory`.
std::unique_ptr<Queue> make_cuda_queue(int device, std::shared_ptr<DevicePool> pool,
                                       HostPool& host_memory);

}  // namespace winnow
