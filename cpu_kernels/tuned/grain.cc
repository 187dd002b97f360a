#include "cpu_kernels/tuned/grain.h"

#include <algorithm>

namespace winnow {

int64_t grain_for(int64_t bytes_per_item) {
  constexpr int64_t kBytesPerTask = 64 << 10;
  return std::max<int64_t>(1, kBytesPerTask / std::max<int64_t>(1, bytes_per_item));
}

}  // namespace winnow
