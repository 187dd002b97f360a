// Which cards this build has kernels for.
#pragma once

#include <cuda_runtime_api.h>

namespace winnow {

// As in 90 for sm_90.
int oldest_built_architecture();

// Loads a kernel on the current device. All kernels are built for the same architectures.
cudaError_t load_a_kernel();

}  // namespace winnow
