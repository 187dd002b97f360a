// What a generated kernel includes for a reduction, Softmax or CumSum.
#pragma once

#include "cuda_kernels/fusion/prelude.cuh"
#include "cuda_kernels/lines/lines.cuh"

namespace winnow {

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
