#include "tests/cpu_kernels/plain_dispatch.h"

#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS HWY_AVX3_DL
#include <hwy/targets.h>

#include <functional>

namespace winnow {

size_t plain_dispatch_index(int64_t supported_targets) {
  hwy::ChosenTarget chosen;
  chosen.Update(supported_targets);
  return std::invoke(&hwy::ChosenTarget::GetIndex, chosen);
}

}  // namespace winnow
