// Sorts rows of distinct unsigned integers across the whole device, in one launch.
//
// In the first phase, blocks sort runs on chip. Each later phase merges groups of runs, which it
// cuts into pieces at regular samples (Shi and Schaeffer, "Parallel Sorting by Regular Sampling",
// 1992). Every so many entries of each run is a splitter, so a piece, from one splitter to the
// next, takes at most that many from any run and fits on chip. Pieces are read and written in whole
// sectors.
#pragma once

#include "cuda_kernels/primitives/bitonic_sort.cuh"
#include "cuda_kernels/primitives/line_group.cuh"
#include "cuda_kernels/primitives/merge_sort_plan.h"
#include "cuda_kernels/primitives/partition_point.cuh"
#include "cuda_kernels/primitives/phase_barrier.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"

namespace winnow {

// In zeroed scratch.
struct MergeSortSync {
  TicketCounter tickets;
  PhaseBarrier of_rows[1];  // The other rows' follow.

  static int64_t bytes(int64_t rows) {
    return sizeof(MergeSortSync) + (rows - 1) * sizeof(PhaseBarrier);
  }
};

// One block's part in the sort. Its row comes from, and goes to, a `Row` with
//   places()               which says how many of the row's places are in use;
//   load(first, end, to)   in which the block copies the entries at those places, and counts them;
//   store(rank, entry)     which takes one entry of the result;
//   store_length(length)   which one thread calls.
template <typename Entry>
class MergeSort {
 public:
  // The whole block makes one.
  __device__ MergeSort(const MergeSortPlan<Entry>& plan, Entry* scratch, MergeSortSync* sync)
      : plan_(plan), scratch_(scratch), sync_(sync), blocks_(plan.sort_blocks) {
    uint32_t ticket = plan.merges == 0 ? blockIdx.x : sync->tickets.take(gridDim.x);
    if (ticket >= plan.rows * plan.sort_blocks) {
      ticket -= plan.rows * plan.sort_blocks;
      blocks_ = plan.merge_blocks;
      phase_ = 1 + ticket / blocks_ / plan.rows;
    }
    row_ = ticket / blocks_ % plan.rows;
    block_ = ticket % blocks_;
  }

  __device__ uint32_t row() const { return row_; }

  // Where an earlier kernel has left the row's input, if one has.
  __device__ const Entry* input() const { return entries_of(0); }

  // Returns true in the row's last block, once the others are done with everything.
  template <typename Row>
  __device__ bool run(const Row& row) const {
    PhaseBarrier& barrier = sync_->of_rows[row_];
    barrier.enter(phase_);
    phase_ == 0 ? sort_runs(row) : merge_runs(row);
    if (!barrier.is_last_to_arrive(blocks_)) return false;
    phase_ < plan_.merges ? barrier.open(phase_ + 1) : barrier.clear();
    return phase_ == plan_.merges;
  }

 private:
  // The runs that merge into one.
  struct Group {
    const Entry* entries;
    const uint32_t* lengths;
    int64_t pitch;
    uint32_t ways;
    uint32_t spacing;

    // Each run has its splitters at other places, so that runs which are alike give even pieces.
    __device__ uint32_t first_splitter(uint32_t way) const {
      return spacing - way * spacing / ways;
    }

    __device__ uint32_t splitter_from(uint32_t way, uint32_t place) const {
      const uint32_t first = first_splitter(way);
      return first + (place + spacing - 1 - ::min(first, place)) / spacing * spacing;
    }
  };

  // In shared memory. The first warp writes it.
  struct Piece {
    uint32_t rank;            // Of its least entry, in the merged run.
    uint32_t merged_length;   // Of that whole run.
    uint32_t ends[kLanes];    // Of each run's part, on chip.
    uint32_t shifts[kLanes];  // From a place on chip to one in that run.
  };

  __device__ static Entry* on_chip() {
    extern __shared__ uint4 dynamic_shared[];
    return reinterpret_cast<Entry*>(dynamic_shared);
  }

  __device__ Entry* entries_of(uint32_t phase) const {
    return scratch_ + (int64_t{phase % 2} * plan_.rows + row_) * plan_.row_pitch();
  }

  __device__ uint32_t* lengths_of(uint32_t phase) const {
    Entry* end = scratch_ + int64_t{plan_.copies()} * plan_.rows * plan_.row_pitch();
    return reinterpret_cast<uint32_t*>(end) + (int64_t{phase % 2} * plan_.rows + row_) * plan_.runs;
  }

  // Sorts the `count` entries on chip, which are those from `rank` on of the run at `place`. The
  // run goes to the row if it is the only one.
  template <typename Row>
  __device__ void sort_and_store(const Row& row, int count, uint32_t rank, int64_t place,
                                 bool is_only_run) const {
    sort_in_block(on_chip(), count);
    for (int i = threadIdx.x; i < count && rank + i < plan_.keep; i += blockDim.x) {
      if (is_only_run) {
        row.store(rank + i, on_chip()[i]);
      } else {
        entries_of(phase_)[place + rank + i] = on_chip()[i];
      }
    }
    __syncthreads();
  }

  template <typename Row>
  __device__ void store_length(const Row& row, uint32_t run, uint32_t length,
                               bool is_only_run) const {
    if (threadIdx.x != 0) return;
    if (is_only_run) return row.store_length(::min(length, plan_.keep));
    lengths_of(phase_)[run] = ::min(length, plan_.keep);
  }

  template <typename Row>
  __device__ void sort_runs(const Row& row) const {
    const uint32_t places = row.places();
    const uint32_t runs = ::max((places + plan_.run_length - 1) / plan_.run_length, 1u);
    for (uint32_t run = block_; run < runs; run += blocks_) {
      const uint32_t first = run * plan_.run_length;
      const int count = row.load(first, ::min(first + plan_.run_length, places), on_chip());
      store_length(row, run, count, runs == 1);
      sort_and_store(row, count, 0, first, runs == 1);
    }
  }

  template <typename Row>
  __device__ void merge_runs(const Row& row) const {
    __shared__ Piece piece;

    // A row that is shorter than its capacity may need fewer ways, or this phase not at all.
    uint32_t runs = (row.places() + plan_.run_length - 1) / plan_.run_length;
    uint32_t pitch = plan_.run_length;
    for (uint32_t phase = 1; phase < phase_ && runs > 1; ++phase, pitch *= plan_.ways)
      runs = (runs - 1) / plan_.ways + 1;
    if (runs <= 1) return;
    const uint32_t ways = ::min(plan_.ways, runs), groups = (runs - 1) / ways + 1;
    const uint32_t spacing = plan_.spacing(ways);
    const uint32_t pieces = 1 + ways * ((::min(pitch, plan_.keep) - 1) / spacing + 1);

    for (uint64_t task = block_; task < uint64_t{groups} * pieces; task += blocks_) {
      // Find the piece's part of each run.
      const uint32_t merged = task / pieces, index = task % pieces, first_run = merged * ways;
      const int64_t place = int64_t{first_run} * pitch;
      const Group group{entries_of(phase_ - 1) + place, lengths_of(phase_ - 1) + first_run, pitch,
                        ::min(ways, runs - first_run), spacing};
      if (threadIdx.x < kLanes) find_piece(group, index, piece);
      __syncthreads();

      // Load the parts, and sort them together.
      const int count = piece.ends[kLanes - 1];
      for (int i = threadIdx.x; i < count; i += blockDim.x) {
        const uint32_t way =
            partition_point(group.ways, [&](uint32_t way) { return piece.ends[way] <= i; });
        on_chip()[i] = group.entries[way * group.pitch + (piece.shifts[way] + i)];
      }
      if (index == 0) store_length(row, merged, piece.merged_length, groups == 1);
      sort_and_store(row, count, piece.rank, place, groups == 1);
    }
  }

  // Piece 0 starts at the least entry, and each other at a splitter. A lane searches each run.
  __device__ void find_piece(const Group& group, uint32_t index, Piece& piece) const {
    const LineGroup warp{kLanes};
    const uint32_t way = lane_id(), length = way < group.ways ? group.lengths[way] : 0;
    const Entry* run = group.entries + way * group.pitch;
    const auto count_below = [&](Entry bound, uint32_t first, uint32_t end) {
      return partition_point<4>(end - first, [&](uint32_t i) { return run[first + i] < bound; });
    };

    // Where the splitter falls in each run.
    uint32_t begin = 0, past_splitter = 0;
    bool exists = true;
    if (index > 0) {
      const uint32_t owner = (index - 1) % group.ways;
      const uint32_t place = group.first_splitter(owner) + (index - 1) / group.ways * group.spacing;
      exists = place < __shfl_sync(kAllLanes, length, owner);
      if (exists)
        begin = way == owner ? place
                             : count_below(group.entries[owner * group.pitch + place], 0, length);
      past_splitter = begin + (way == owner);
    }
    const uint32_t rank = warp.sum(begin);

    // Where the next one does, which is the least of the runs' next splitters.
    uint32_t size = 0;
    if (exists && rank < plan_.keep) {
      const uint32_t next =
          length == 0 ? 0 : ::min(group.splitter_from(way, past_splitter), length);
      const Entry own = next < length ? run[next] : kNoEntry<Entry>;
      Entry least = own;
      for (int distance = 1; distance < kLanes; distance *= 2)
        least = lesser(least, from_lane_xor(least, distance));
      size = own == least ? next - begin : count_below(least, begin, next);
    }

    const uint32_t before = warp.scan_lanes(size).before, merged_length = warp.sum(length);
    piece.ends[way] = before + size;
    piece.shifts[way] = begin - before;
    if (way == 0) piece.rank = rank, piece.merged_length = merged_length;
  }

  const MergeSortPlan<Entry>& plan_;
  Entry* scratch_;
  MergeSortSync* sync_;
  uint32_t phase_ = 0;
  uint32_t row_;
  uint32_t blocks_;  // That the row has in this phase.
  uint32_t block_;
};

}  // namespace winnow
