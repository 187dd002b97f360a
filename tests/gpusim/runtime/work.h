// Validated work, ready to be enqueued or to become a graph's node.
#pragma once

#include "tests/gpusim/runtime/streams.h"

namespace gpusim {

// Copies the arguments.
Work kernel_work(const cudaKernelNodeParams& launch);

struct Copy {
  void* to;
  const void* from;
  size_t width;
  cudaMemcpyKind kind;
  size_t height = 1;
  size_t to_pitch = width;
  size_t from_pitch = width;
};

Work host_work(cudaHostFn_t function, void* data);
Work copy_work(const Copy& copy);
Work fill_work(const cudaMemsetParams& fill);

// The device variable that a host-side symbol stands for.
const Allocation& find_symbol(const void* symbol);

}  // namespace gpusim
