#include "backend/runtime/usable_gpu.h"

namespace winnow {

UsableGpu find_usable_gpu(std::optional<int> /*wanted*/) {
  return {.why_none = "no GPU was found, as this build of winnow has no CUDA"};
}

}  // namespace winnow
