// The search of a sorted sequence, by one thread.
#pragma once

#include "core/portable.h"

namespace winnow {

// How many of [0, count) satisfy `is_before`, given that those come first. Each step tries
// kWays - 1 places at once, so more ways wait less for memory and read more of it.
template <int kWays = 2, typename IsBefore>
__device__ uint32_t partition_point(uint32_t count, const IsBefore& is_before) {
  uint32_t first = 0;
  while (count > 0) {
    const uint32_t step = count / kWays + 1;
    uint32_t passed = 0;
#pragma unroll
    for (uint32_t way = 1; way < kWays; ++way)
      passed += is_before(first + ::min(way * step, count) - 1) & (way * step <= count);
    first += passed * step;
    count = ::min(step - 1, count - passed * step);
  }
  return first;
}

}  // namespace winnow
