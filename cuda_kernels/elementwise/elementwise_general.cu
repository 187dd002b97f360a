#include "cuda_kernels/elementwise/elementwise_kernel.cuh"

namespace winnow::elementwise {

Kernel general_kernel(int signature) {
  return find_kernel<Family::kGeneral>(signature, AllSignatures{});
}

}  // namespace winnow::elementwise
