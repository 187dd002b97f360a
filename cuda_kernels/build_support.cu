#include "cuda_kernels/build_support.h"

namespace winnow {
namespace {

__global__ void do_nothing() {}

}  // namespace

int oldest_built_architecture() {
  constexpr int kAscending[] = {__CUDA_ARCH_LIST__};
  return kAscending[0] / 10;
}

cudaError_t load_a_kernel() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, do_nothing);
}

}  // namespace winnow
