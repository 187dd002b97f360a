#include "cuda_kernels/elementwise/elementwise_kernel.cuh"

namespace winnow::elementwise {

Kernel streaming_kernel(int signature) {
  return find_kernel<Family::kStreaming>(signature, AllSignatures{});
}

}  // namespace winnow::elementwise
