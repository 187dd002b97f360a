#include "backend/runtime/gpu.h"
#include "winnow/error.h"

namespace winnow {

int gpu_count() { return 0; }

std::shared_ptr<Gpu> Gpu::open(int /*index*/, int64_t /*limit*/) {
  throw DeviceError("no GPU can be used: this build of winnow has no CUDA");
}

}  // namespace winnow
