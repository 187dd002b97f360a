#pragma once

#include "backend/runtime/gpu.h"

namespace winnow {

std::unique_ptr<Queue> make_cuda_queue(int device, std::shared_ptr<DevicePool> pool);

}  // namespace winnow
