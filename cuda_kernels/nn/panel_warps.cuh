// How a product of a few rows shares out its panels, so that each word is read once. A warp reads
// 32 words of a panel's depth in a round. A lane has four columns, and four of those words. Up to
// eight warps take turns along the depth of one panel, where the panels alone are too few.
#pragma once

#include "core/plans/panels.h"
#include "cuda_kernels/primitives/warp.cuh"

namespace winnow {

inline constexpr int kPanelWarps = 16;
inline constexpr int kPanelThreads = kPanelWarps * kLanes;
inline constexpr int kLaneColumns = 4;
inline constexpr int kLaneWords = 4;
inline constexpr int kLanesAcross = kPanelColumns / kLaneColumns;
inline constexpr int kRoundWords = kLanes / kLanesAcross * kLaneWords;
inline constexpr int kGroupRows = 4;  // A block has this many rows, unless there is only one.

struct PanelWarps {
  int64_t columns;
  int sharers = 1;  // The warps of one panel.

  // It follows from the shape alone, since it orders the sums.
  PanelWarps(int64_t columns, int64_t words) : columns(columns) {
    constexpr int kMostSharers = 8;
    constexpr int64_t kBusyWarps = 2048;
    while (sharers < kMostSharers && sharers * kRoundWords < words &&
           sharers * ceil_div(columns, kPanelColumns) < kBusyWarps)
      sharers *= 2;
  }

  WINNOW_HOST_DEVICE int block_columns() const { return kPanelWarps / sharers * kPanelColumns; }
  WINNOW_HOST_DEVICE int64_t blocks_across() const { return ceil_div(columns, block_columns()); }

  // Counts the groups of rows.
  __device__ int64_t group() const { return blockIdx.x / uint32_t(blocks_across()); }

  __device__ int64_t block_column() const {
    return int64_t{blockIdx.x % uint32_t(blocks_across())} * block_columns();
  }
  __device__ int64_t lane_column() const {
    return block_column() + warp() / sharers * kPanelColumns +
           lane_id() % kLanesAcross * kLaneColumns;
  }
  __device__ bool warp_has_panel() const {
    return lane_column() / kPanelColumns * kPanelColumns < columns;
  }

  __device__ int first_round_word() const { return warp() % sharers * kRoundWords; }
  __device__ int round_stride() const { return sharers * kRoundWords; }
  static __device__ int lane_word() { return lane_id() / kLanesAcross * kLaneWords; }
  static __device__ int warp() { return threadIdx.x / kLanes; }

  // Adds up each column in a fixed order, and calls `store(row, column, sum, first_warp)`. The last
  // is the first of the column's sharers. There is a barrier before any call.
  template <int kRows, typename Sum, typename Store>
  __device__ void reduce(Sum (&sums)[kRows][kLaneColumns], const Store& store) const {
    __shared__ Sum partial[kRows][kPanelWarps][kPanelColumns];
#pragma unroll
    for (int i = 0; i < kRows * kLaneColumns; ++i) {
      const int row = i / kLaneColumns, column = i % kLaneColumns;
      Sum sum = sums[row][column];
      for (int apart = kLanesAcross; apart < kLanes; apart *= 2)
        sum += __shfl_xor_sync(kAllLanes, sum, apart);
      if (lane_id() < kLanesAcross) partial[row][warp()][lane_id() * kLaneColumns + column] = sum;
    }
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < kRows * block_columns(); i += kPanelThreads) {
      const int row = i / block_columns(), column = i % block_columns();
      const int first_warp = column / kPanelColumns * sharers;
      Sum sum = 0;
      for (int each = first_warp; each < first_warp + sharers; ++each)
        sum += partial[row][each][column % kPanelColumns];
      if (block_column() + column < columns) store(row, block_column() + column, sum, first_warp);
    }
  }
};

// A lane's words of a round. `first` is the cell of its first column at step 0, and words from
// `end` on are zero.
inline __device__ void load_lane_words(const uint32_t* first, int64_t word, int64_t end,
                                       uint32_t (&words)[kLaneWords][kLaneColumns]) {
#pragma unroll
  for (int i = 0; i < kLaneWords; ++i) {
    uint4 four{};
    if (word + i < end) four = *reinterpret_cast<const uint4*>(first + (word + i) * kPanelColumns);
    words[i][0] = four.x, words[i][1] = four.y, words[i][2] = four.z, words[i][3] = four.w;
  }
}

}  // namespace winnow
