// Everything that a generated kernel includes. The build embeds it, with the headers that it names.
#pragma once

#include "core/plans/pad_index.h"
#include "core/scalar_ops.h"
#include "cuda_kernels/lines/lines.cuh"
#include "cuda_kernels/primitives/divisor.h"
#include "cuda_kernels/run_state.cuh"

namespace winnow {

inline constexpr uint32_t kFusedThreads = 256;

// The blocks of the grid that one job of a fused kernel has.
struct JobBlocks {
  uint32_t index;
  uint32_t count;

  __device__ uint32_t thread() const { return index * kFusedThreads + threadIdx.x; }
  __device__ uint32_t threads() const { return count * kFusedThreads; }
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

// Calls `work(group, row)` with every thread of the block, as a LineGroup requires.
template <typename Work>
__device__ void for_each_row(JobBlocks blocks, uint32_t rows, int row_threads, const Work& work) {
  const LineGroup any{row_threads};
#pragma unroll 1
  for (uint32_t first = blocks.index * any.per_block(); first < rows;
       first += blocks.count * any.per_block()) {
    const uint32_t row = first + any.index();
    work(LineGroup{row_threads, 1, row >= rows}, row);
  }
}

}  // namespace winnow
