// What every generated kernel includes. The build embeds the headers of this folder, with those
// that they name.
#pragma once

#include "core/plans/pad_index.h"
#include "core/scalar_ops.h"
#include "cuda_kernels/primitives/divisor.h"
#include "cuda_kernels/run_state.cuh"

namespace winnow {

// The blocks that one job has. Jobs that share a block start at different threads, so that short
// ones run side by side.
struct JobBlocks {
  uint32_t index;
  uint32_t count;
  uint32_t first_thread = 0;

  __device__ uint32_t thread() const {
    return index * blockDim.x + ((threadIdx.x - first_thread) & (blockDim.x - 1));
  }
  __device__ uint32_t threads() const { return count * blockDim.x; }
};

template <typename Check>
__device__ void check_each(JobBlocks blocks, uint32_t count, const Check& check) {
#pragma unroll 1
  for (uint32_t i = blocks.thread(); i < count; i += blocks.threads()) check(i);
}

// Computes `kBatch` elements before it stores any, so that their loads are in flight together.
template <int kBatch, typename Word, typename Compute>
__device__ void store_each(JobBlocks blocks, uint32_t count, Word* out, const Compute& compute) {
#pragma unroll 1
  for (uint32_t first = blocks.thread(); first < count; first += kBatch * blocks.threads()) {
    Word values[kBatch] = {};
#pragma unroll
    for (int k = 0; k < kBatch; ++k)
      if (const uint32_t i = first + k * blocks.threads(); i < count) values[k] = compute(i);
#pragma unroll
    for (int k = 0; k < kBatch; ++k)
      if (const uint32_t i = first + k * blocks.threads(); i < count) out[i] = values[k];
  }
}

}  // namespace winnow
