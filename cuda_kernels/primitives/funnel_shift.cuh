#pragma once

#include "core/portable.h"

namespace winnow {

// The 16 bytes that start `shift` bytes into `low`, and go on in `high`.
__device__ __forceinline__ uint4 funnel_shift(uint4 low, uint4 high, unsigned shift) {
  uint32_t words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (shift & 8) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (shift & 4) != 0 ? words[i + 1] : words[i];
  const unsigned bits = (shift & 3) * 8;
  return {__funnelshift_r(words[0], words[1], bits), __funnelshift_r(words[1], words[2], bits),
          __funnelshift_r(words[2], words[3], bits), __funnelshift_r(words[3], words[4], bits)};
}

}  // namespace winnow
