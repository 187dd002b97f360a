// What a test can make happen around a program under gpusim. On a real GPU these do nothing.
#pragma once

#include "tests/gpusim/counters.h"

namespace gpusim {

// Invalidates the nth stream capture from now (1 is the next) as soon as it begins, as another
// thread's cudaDeviceSynchronize would. 0 cancels.
inline void break_capture(uint64_t nth) { detail::call("gpusimBreakCapture", nth); }

}  // namespace gpusim
