// The algorithms among which launch_scatter chooses. Each also fills the output from the data,
// unless they are one buffer.
#pragma once

#include <bit>

#include "cuda_kernels/indexing/row_walk.cuh"
#include "cuda_kernels/indexing/scatter.h"
#include "cuda_kernels/layout/bytes.h"

namespace winnow::indexing {

// scatter_replace.cu: with no reduction.
void scatter_distinct(const IndexPlan& plan, ScatterBuffers buffers, Recorder& recorder);
bool suits_tiles(const IndexPlan& plan, const ScatterBuffers& buffers, const Recorder& recorder);
void scatter_by_tiles(const IndexPlan& plan, const ScatterBuffers& buffers, Recorder& recorder);
bool suits_claims(const IndexPlan& plan);
void scatter_by_claims(const IndexPlan& plan, const ScatterBuffers& buffers, Recorder& recorder);

// scatter_ordered.cu: with any reduction, or none.
inline constexpr int kOwnedItemBits = 20;  // scatter_by_owners numbers its updates in these.
void scatter_by_owners(const ScatterPlan& plan, ScatterBuffers buffers, Recorder& recorder);
void scatter_by_sorting(const ScatterPlan& plan, const ScatterBuffers& buffers, Recorder& recorder);

// scatter_bucketed.cu: likewise.
bool suits_buckets(const IndexPlan& plan, const Recorder& recorder);
void scatter_by_buckets(const ScatterPlan& plan, const ScatterBuffers& buffers, Recorder& recorder);

// scatter_sums.cu: for the addition of floats.
bool suits_sums(const ScatterPlan& plan, const ScatterBuffers& buffers, const Recorder& recorder);
void scatter_by_sums(const IndexPlan& plan, const ScatterBuffers& buffers, Recorder& recorder);

inline int bits_for(int64_t value) { return std::bit_width(static_cast<uint64_t>(value)); }

inline Dim data_bytes(const IndexPlan& plan) {
  return plan.data_rows * plan.row_elements * dtype_size(plan.type);
}

// Copies the data in a launch of its own, which leaves a scatter in place.
inline void copy_data_first(const IndexPlan& plan, ScatterBuffers& buffers, Recorder& recorder) {
  if (!buffers.in_place()) launch_copy(buffers.output, buffers.data, data_bytes(plan), recorder);
  buffers.data = buffers.output;
}

// Copies the units `first`, `first + step` and so on below `end`, several in flight at once.
template <typename Unit>
__device__ void copy_units(const Unit* from, Unit* to, uint64_t first, uint64_t end,
                           uint64_t step) {
  constexpr int kBatch = 4;
#pragma unroll 1
  for (; first < end; first += kBatch * step) {
    Unit values[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (first + i * step < end) values[i] = __ldg(from + first + i * step);
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (first + i * step < end) to[first + i * step] = values[i];
  }
}

// The copy of the data, made on the side by a launch that only prepares for the updates.
struct SideCopy {
  Dim bytes = 0;

  // Where the buffers are not aligned for that, this records an ordinary copy instead.
  SideCopy(const IndexPlan& plan, ScatterBuffers buffers, Recorder& recorder) {
    if (std::min(buffers.data.alignment(), buffers.output.alignment()) < kVectorBytes)
      copy_data_first(plan, buffers, recorder);
    if (!buffers.in_place()) bytes = data_bytes(plan);
  }

  int64_t vectors() const { return ceil_div(bytes.capacity(), kVectorBytes); }

  __device__ void across_grid(Run run, const void* from, void* to) const {
    const uint64_t size = run.size(bytes), thread = thread_in_grid<uint64_t>();
    copy_units(static_cast<const uint4*>(from), static_cast<uint4*>(to), thread,
               size / kVectorBytes, threads_in_grid<uint64_t>());
    const uint64_t tail = size / kVectorBytes * kVectorBytes + thread;
    if (tail < size) static_cast<uint8_t*>(to)[tail] = static_cast<const uint8_t*>(from)[tail];
  }
};

inline constexpr int kItemsPerThread = 4;

// Calls `visit(item, row)` for items `first` to `end`, which `threads` share. The row of an item
// with a bad index is kNowhere.
template <typename Index, typename Visit>
__device__ void for_each_item(Run run, const RowLocator<Index>& locator, const void* indices,
                              Index first, Index end, Index thread, Index threads, Visit visit) {
  for (Index base = first + thread; base < end; base += threads * kItemsPerThread) {
    Index items[kItemsPerThread], rows[kItemsPerThread];
#pragma unroll
    for (int i = 0; i < kItemsPerThread; ++i)
      items[i] = base + i * threads < end ? base + i * threads : kNowhere<Index>;
    locator.locate(run, indices, items, rows);
#pragma unroll
    for (int i = 0; i < kItemsPerThread; ++i)
      if (items[i] < end) visit(items[i], rows[i]);
  }
}

// The same for all items, which the whole grid shares.
template <typename Index, typename Visit>
__device__ void for_each_item(Run run, const RowLocator<Index>& locator, const void* indices,
                              Visit visit) {
  for_each_item<Index>(run, locator, indices, 0, run.size(locator.items), thread_in_grid<Index>(),
                       threads_in_grid<Index>(), visit);
}

// Spreads rows evenly over [0, buckets), whatever stride they have.
__device__ inline uint32_t bucket_of(uint64_t row, uint32_t buckets) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  const uint64_t mixed = row * kGoldenRatio;
  return __umulhi((mixed ^ mixed >> 32) * kGoldenRatio >> 32, buckets);
}

}  // namespace winnow::indexing
