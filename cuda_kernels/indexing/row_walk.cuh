// The loop of the kernels that move whole rows between a dense tensor and indexed places.
#pragma once

#include "cuda_kernels/indexing/row_locator.cuh"

namespace winnow::indexing {

// Enough loads in flight for each thread to keep the memory busy.
template <typename Unit>
inline constexpr int kUnitsPerThread = sizeof(Unit) >= 8 ? 4 : 8;

// For __launch_bounds__: as many blocks on a multiprocessor as leave a RowWalk its registers.
template <typename Unit, typename Index>
inline constexpr int kMinBlocks = sizeof(Index) == 8          ? 2
                                  : kUnitsPerThread<Unit> > 4 ? 3
                                                              : 4;

// A thread's part of its warp's share: the units `first + i * kWarpSize` of the dense tensor.
template <typename Unit, typename Index>
struct UnitShare {
  static constexpr int kUnits = kUnitsPerThread<Unit>;

  Index first;
  Index end;              // Of the dense tensor.
  Index offsets[kUnits];  // In the indexed tensor, or kNowhere.

  __device__ bool has_place(int i) const { return offsets[i] != kNowhere<Index>; }

  // For a scatter. A unit that has no place is zero.
  __device__ void load_dense(const Unit* __restrict__ dense, Unit (&values)[kUnits]) const {
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      values[i] = has_place(i) ? __ldg(dense + first + i * kWarpSize) : Unit{};
  }
};

// The units of all items, laid end to end and shared out among a grid's warps.
template <typename Index>
struct RowWalk {
  RowLocator<Index> locator;
  Radix<Index> row_units;
  int64_t wide;  // Whether a warp's share spans at most as many rows as it has lanes.

  RowWalk(const RowLocator<Index>& rows, const RowLayout& layout)
      : locator(rows), row_units(layout.row_units), wide(layout.wide) {}

  // Calls `move` with each UnitShare of this thread. With nothing to move, it checks the indices.
  template <typename Unit, typename Move>
  __device__ void for_each_share(Run run, const void* indices, Move move) const {
    constexpr int kUnits = kUnitsPerThread<Unit>;
    const Index lane = lane_id(), width = run.size(row_units.size);
    const Index units = run.size(locator.items) * width;
    if (units == 0) return locator.check_indices(run, indices);
    for (Index start = (thread_in_grid<Index>() - lane) * kUnits; start < units;
         start += threads_in_grid<Index>() * kUnits) {
      // Find each unit's item and column.
      UnitShare<Unit, Index> share{start + lane, units};
      Index numbers[kUnits], items[kUnits], columns[kUnits], rows[kUnits];
#pragma unroll
      for (int i = 0; i < kUnits; ++i) numbers[i] = share.first + i * kWarpSize;
      row_units.divide(run, numbers, items, columns);

      // Read the items' indices.
      if (wide) {
        locate_once(run, indices, items, rows);
      } else {
        locator.template locate<kUnits, /*kPairs=*/true>(run, indices, items, rows);
      }
#pragma unroll
      for (int i = 0; i < kUnits; ++i)
        share.offsets[i] = rows[i] == kNowhere<Index> ? rows[i] : rows[i] * width + columns[i];
      move(share);
    }
  }

 private:
  // Each of the warp's items is located by one lane, which hands its row to the others.
  template <int N>
  __device__ void locate_once(Run run, const void* indices, const Index (&items)[N],
                              Index (&rows)[N]) const {
    const Index first = __shfl_sync(kAllLanes, items[0], 0);
    const Index last = __shfl_sync(kAllLanes, items[N - 1], kWarpSize - 1);
    const Index mine[] = {first + lane_id()};
    Index row[] = {kNowhere<Index>};
    if (mine[0] <= last) locator.locate(run, indices, mine, row);
#pragma unroll
    for (int i = 0; i < N; ++i) rows[i] = __shfl_sync(kAllLanes, row[0], int(items[i] - first));
  }
};

}  // namespace winnow::indexing
