// What a test can make happen around a program under gpusim. On a real GPU these do nothing.
#pragma once

#include "tests/gpusim/counters.h"

namespace gpusim {

// Invalidates the nth stream capture from now (1 is the next) as soon as it begins, as another
// thread's cudaDeviceSynchronize would. 0 cancels.
inline void break_capture(uint64_t nth) { detail::call("gpusimBreakCapture", nth); }

// Lets a forked child go on using the device, as a death test needs and real CUDA refuses.
inline void keep_cuda_across_forks(bool keep) { detail::call("gpusimKeepCudaAcrossForks", keep); }

}  // namespace gpusim
