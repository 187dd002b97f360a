#pragma once

#include "cuda_kernels/elementwise/elementwise_job.h"

namespace winnow::elementwise {

inline constexpr int kMaxAlignedAxes = 3;

// For a job of known size with divisors, whose vectors are all whole and aligned, and lie in one
// row each. Empty unless the signature is of a streaming op.
Kernel aligned_kernel(int signature);

}  // namespace winnow::elementwise
