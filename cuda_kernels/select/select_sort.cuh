// Merges the runs of entries that blocks have sorted, across the whole device.
#pragma once

#include <algorithm>

#include "cuda_kernels/launch.h"
#include "cuda_kernels/select/select_entry.cuh"

namespace winnow {

// The layout of sorted runs in global memory: entries are [rows, per_row, pitch], and the runs'
// lengths [rows, per_row].
struct Runs {
  int32_t per_row;
  int32_t pitch;
};

// Merges every `ways` neighbouring runs into one, of which at most `to.pitch` entries are kept.
// Each entry finds its own place, by a binary search of each run.
struct RunMerge {
  static constexpr int kThreads = 256;

  Runs from;
  Runs to;
  int32_t ways;

  RunMerge(Runs runs, int64_t ways, int64_t keep)
      : from(runs),
        to{int32_t(ceil_div(runs.per_row, ways)), int32_t(std::min(runs.pitch * ways, keep))},
        ways(ways) {}

  WINNOW_HOST_DEVICE uint32_t blocks_per_run() const { return (from.pitch - 1) / kThreads + 1; }
  Grid grid(int64_t rows) const { return {rows * from.per_row * blocks_per_run(), kThreads}; }
  __device__ uint32_t row() const { return blockIdx.x / blocks_per_run() / from.per_row; }

  // True in one thread for each row.
  __device__ bool leads_row() const {
    return threadIdx.x == 0 && blockIdx.x == row() * from.per_row * blocks_per_run();
  }

  // Calls `put(run, rank, entry)` for this thread's entry, if it has one that is kept. `run` counts
  // the merged runs of all rows. `merged_lengths` may be null.
  template <typename Entry, typename Put>
  __device__ void place(const Entry* entries, const uint32_t* lengths, uint32_t* merged_lengths,
                        const Put& put) const {
    const uint32_t run = blockIdx.x / blocks_per_run(), run_in_row = run % from.per_row;
    const uint32_t slot = blockIdx.x % blocks_per_run() * kThreads + threadIdx.x;
    const uint32_t way = run_in_row % ways, first = run - way;
    const uint32_t end = first + ::min(uint32_t(ways), from.per_row - (run_in_row - way));
    const int64_t merged = int64_t{row()} * to.per_row + run_in_row / ways;
    if (slot == 0 && way == 0 && merged_lengths != nullptr) {
      uint32_t total = 0;
      for (uint32_t other = first; other < end; ++other) total += lengths[other];
      merged_lengths[merged] = ::min(total, uint32_t(to.pitch));
    }
    if (slot >= lengths[run]) return;

    const Entry own = entries[int64_t{run} * from.pitch + slot];
    uint32_t rank = slot;
    for (uint32_t other = first; other < end && rank < to.pitch; other += kSearches) {
      uint32_t bounds[kSearches];
#pragma unroll
      for (int i = 0; i < kSearches; ++i)
        bounds[i] = other + i < end && other + i != run ? lengths[other + i] : 0;
      rank += count_lesser(entries + int64_t{other} * from.pitch, bounds, own);
    }
    if (rank < to.pitch) put(merged, rank, own);
  }

 private:
  static constexpr int kSearches = 8;  // In step, so that their loads overlap.

  template <typename Entry>
  __device__ uint32_t count_lesser(const Entry* runs, const uint32_t (&lengths)[kSearches],
                                   Entry own) const {
    uint32_t found[kSearches] = {}, any_length = 0, total = 0;
#pragma unroll
    for (const uint32_t length : lengths) any_length |= length;
    for (uint32_t step = 1u << LineGroup::log2(any_length | 1); step > 0; step /= 2) {
      Entry probes[kSearches];
#pragma unroll
      for (int i = 0; i < kSearches; ++i)
        probes[i] = found[i] + step <= lengths[i]
                        ? runs[int64_t{i} * from.pitch + (found[i] + step - 1)]
                        : kNoEntry<Entry>;
#pragma unroll
      for (int i = 0; i < kSearches; ++i) found[i] += probes[i] < own ? step : 0;
    }
#pragma unroll
    for (const uint32_t count : found) total += count;
    return total;
  }
};

// The fewest ways that merge `runs` runs in as few passes as `most_ways` would.
inline int64_t merge_ways(int64_t runs, int64_t most_ways) {
  const auto passes = [&](int64_t ways) {
    int count = 0;
    for (int64_t left = runs; left > 1; left = ceil_div(left, ways)) ++count;
    return count;
  };
  int64_t ways = 2;
  while (ways < most_ways && passes(ways) > passes(most_ways)) ++ways;
  return ways;
}

// Scratch for runs.
struct RunBuffers {
  DeviceRef entries;
  DeviceRef lengths;

  template <typename Entry>
  static RunBuffers make(int64_t rows, Runs runs, Recorder& recorder) {
    return {recorder.scratch(rows * runs.per_row * runs.pitch * sizeof(Entry)),
            recorder.scratch(rows * runs.per_row * sizeof(uint32_t))};
  }
};

// How many entries a block sorts. They take at most 32 KB.
inline int32_t sorted_run_length(const Recorder& recorder) {
  return std::clamp<int64_t>(recorder.tuning("select_run_length"), 1, 2048);
}

}  // namespace winnow
