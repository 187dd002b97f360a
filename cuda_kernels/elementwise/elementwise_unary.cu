#include "cuda_kernels/elementwise/elementwise_kernel.cuh"

namespace winnow::elementwise {

Kernel unary_kernel(int signature) {
  return find_kernel<Family::kUnary>(signature, AllSignatures{});
}

}  // namespace winnow::elementwise
