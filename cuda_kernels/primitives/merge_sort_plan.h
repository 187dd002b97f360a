// The runs, phases, blocks and scratch of the sort in merge_sort.cuh.
#pragma once

#include <algorithm>

#include "cuda_kernels/launch.h"

namespace winnow {

inline constexpr int kMergeSortThreads = 512;

struct MergeSortLimits {
  int64_t run_length;  // At most 2,048.
  int64_t ways;        // The most runs that merge into one. At most 32, which is a lane for each.
  int64_t blocks;      // Beyond about this many, a phase's blocks loop over its work.
};

// The scratch holds one or two copies of [rows, runs, run_length] entries, which the phases write
// in turn, and then as many of [rows, runs] lengths. A merged run lies where its group's first did.
template <typename Entry>
struct MergeSortPlan {
  uint32_t rows;
  uint32_t keep;  // Only this many of a row's least entries are wanted.
  uint32_t run_length;
  uint32_t runs;  // In a row, at first.
  uint32_t merges;
  uint32_t ways = 2;
  uint32_t on_chip;      // The entries that a block can hold.
  uint32_t sort_blocks;  // These two are for each row and phase.
  uint32_t merge_blocks;

  // A row has up to `places` entries, and at least 1.
  MergeSortPlan(int64_t rows, int64_t places, int64_t keep, const MergeSortLimits& limits)
      : rows(rows),
        keep(keep),
        run_length(std::min(limits.run_length, places)),
        runs(ceil_div(places, run_length)),
        merges(merges_with(limits.ways)) {
    constexpr int64_t kMaxOnChipBytes = 32 << 10;
    while (merges_with(ways) > merges) ++ways;
    on_chip = merges == 0
                  ? run_length
                  : std::clamp<int64_t>(2 * run_length, ways, kMaxOnChipBytes / sizeof(Entry));
    const int64_t most_blocks = ceil_div(limits.blocks, rows);
    sort_blocks = std::min<int64_t>(runs, most_blocks);
    merge_blocks = merges == 0 ? 0 : std::min(ceil_div(places, spacing(ways)) + 1, most_blocks);
  }

  Grid grid() const {
    return {int64_t{rows} * (sort_blocks + merges * merge_blocks), kMergeSortThreads,
            int(on_chip * sizeof(Entry))};
  }
  int64_t scratch_bytes() const {
    return copies() *
           (rows * row_pitch() * sizeof(Entry) + int64_t{rows} * runs * sizeof(uint32_t));
  }

  // An earlier kernel may leave a row's input in the scratch, this many entries after the last
  // row's.
  WINNOW_HOST_DEVICE int64_t row_pitch() const { return int64_t{runs} * run_length; }

  WINNOW_HOST_DEVICE int copies() const { return merges > 1 ? 2 : 1; }

  // Between the splitters of a run.
  WINNOW_HOST_DEVICE uint32_t spacing(uint32_t runs_in_group) const {
    const uint32_t fitting = on_chip / runs_in_group, short_enough = (run_length + 3) / 4;
    return fitting < short_enough ? fitting : short_enough;
  }

 private:
  uint32_t merges_with(int64_t most_ways) const {
    uint32_t count = 0;
    for (int64_t left = runs; left > 1; left = ceil_div(left, most_ways)) ++count;
    return count;
  }
};

}  // namespace winnow
