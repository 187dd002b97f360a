// A kernel from a library, for tests that need no nvcc.
#pragma once

#include "tests/gpusim/tests/support.h"

namespace gpusim {

constexpr const char* kAppendDigit = R"(
.version 8.0
.target sm_90
.address_size 64
.visible .entry append_digit(.param .u64 number, .param .u32 digit) {
  .reg .b32 %r<3>;
  .reg .b64 %rd<2>;
  ld.param.u64 %rd0, [number];
  ld.param.u32 %r0, [digit];
  cvta.to.global.u64 %rd1, %rd0;
  ld.global.u32 %r1, [%rd1];
  mad.lo.s32 %r2, %r1, 10, %r0;
  st.global.u32 [%rd1], %r2;
  ret;
})";

inline cudaKernel_t load_append_digit() {
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  ok(cudaLibraryLoadData(&library, kAppendDigit, nullptr, nullptr, 0, nullptr, nullptr, 0));
  ok(cudaLibraryGetKernel(&kernel, library, "append_digit"));
  return kernel;
}

// The number then shows which kernels ran, and in what order.
struct AppendDigit {
  int* number;
  int digit;
  void* arguments[2] = {&number, &digit};
  cudaKernelNodeParams parameters{load_append_digit(), dim3(1), dim3(1), 0, arguments, nullptr};

  cudaError_t launch(cudaStream_t stream) {
    return cudaLaunchKernel(parameters.func, dim3(1), dim3(1), arguments, 0, stream);
  }
};

}  // namespace gpusim
