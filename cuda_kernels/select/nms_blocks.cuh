// NonMaxSuppression with a block for each list. Winnow's own kernel and the generated ones both
// call this, so they give the same bits. NVRTC compiles this too.
#pragma once

#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"
#include "cuda_kernels/select/nms_lists.cuh"
#include "cuda_kernels/select/select_block.cuh"

namespace winnow::nms {

// The boxes that one block has kept: the first on chip, and the rest in global memory.
struct KeptBoxes {
  static constexpr uint32_t kOnChip = kNmsBoxesOnChip;

  Box* on_chip;
  Box* overflow;
  uint32_t* indices;
  uint32_t count = 0;

  __device__ void put(uint32_t place, const Box& box, uint32_t index) const {
    if (place < kOnChip) {
      on_chip[place] = box;
    } else {
      overflow[place - kOnChip] = box;
    }
    indices[place] = index;
  }

  // Looks at every `step`-th box from `first` on.
  __device__ bool suppress(const NmsRule& rule, const Box& box, uint32_t first,
                           uint32_t step) const {
    uint32_t place = first;
#pragma unroll 2
    for (; place < ::min(count, kOnChip); place += step)
      if (rule.conflict(Box(on_chip[place]), box)) return true;
#pragma unroll 2
    for (; place < count; place += step)
      if (rule.conflict(Box(overflow[place - kOnChip]), box)) return true;
    return false;
  }
};

// Decides the next CandidateGroup of the `left` candidates that remain.
inline __device__ void keep_from_group(const List& list, const Entry* entries, const Box* boxes,
                                       int left, KeptBoxes& kept) {
  __shared__ CandidateGroup group;

  // Test each candidate against the kept boxes, and then against the better ones of the group.
  const int candidate = group.candidate();
  const Box box = candidate < left ? boxes[candidate] : empty_box();
  const bool is_suppressed = group.holds_in_any_part(
      candidate >= left || kept.suppress(list.rule, box, group.part(), group.kParts));
  group.find_conflicts(list.rule, boxes, box, !is_suppressed);

  // Choose among the first half, and then the second. Every warp does, which saves telling the
  // others.
  const int low = lane_id(), high = low + kLanes;
  const uint32_t room = list.limit - kept.count;
  const uint32_t first = keep_greedily(group.is_alive(low), group.conflicts(low), room);
  const uint64_t of_high = group.conflicts(high);
  const uint32_t second = keep_greedily(group.is_alive(high) && (of_high & first) == 0,
                                        of_high >> kLanes, room - __popc(first));
  const uint64_t chosen = uint64_t{second} << kLanes | first;

  if (group.part() == 0 && (chosen >> candidate & 1) != 0)
    kept.put(kept.count + group.count_before(chosen), box, entries[candidate]);
  kept.count += __popcll(chosen);
  __syncthreads();
}

// In zeroed scratch. The last block to depart clears `list_ends`.
struct BlockListsSync {
  TicketCounter tickets;
  ArrivalCounter departures;  // Of the blocks that no longer read `list_ends`.
  Flag list_ends[1];          // Each list posts its own. The other lists' follow.
};

struct BlockListsScratch {
  BlockListsSync* sync;
  Box* overflow;  // This and `indices` have `limit` places for each list's KeptBoxes.
  uint32_t* indices;
};

// A block for each list. It selects and sorts the best `round` candidates that remain, suppresses
// among them, and repeats until it reaches the limit or runs out.
template <typename Boxes, typename Rows>
__device__ void suppress_in_blocks(const Problem& problem, int round, const Boxes& boxes,
                                   const Rows& scores, float threshold,
                                   const BlockListsScratch& scratch, int64_t* selected,
                                   const Run& run) {
  __shared__ Entry queue[2 * kMaxNmsRound];
  __shared__ union {
    uint4 histogram[kThreads];
    Box boxes[kMaxNmsRound];
  } stage;
  __shared__ Box on_chip[KeptBoxes::kOnChip];

  const List list(problem, run, scratch.sync->tickets.take(gridDim.x));
  if (!list.is_real()) return count_nothing_if_no_lists(problem, run, list);
  const EntryFormat<uint32_t> format = problem.format();
  Scores<Rows> left(problem, list, scores, threshold);
  const int64_t first_kept = int64_t{list.index} * list.limit;
  KeptBoxes kept{on_chip, scratch.overflow + first_kept, scratch.indices + first_kept};

  for (; kept.count < list.limit; round = ::min(2 * round, kMaxNmsRound)) {
    // Select and sort the next round of candidates, and decode their boxes.
    BlockSelector<uint32_t> selector(format, round, queue, 2 * kMaxNmsRound, stage.histogram,
                                     left.bound);
    for (uint32_t tile = 0; left.reader.has_tile(tile); ++tile)
      selector.offer(left.reader.tile(tile), left.floor);
    const int found = selector.finish();
    for (int i = threadIdx.x; i < found; i += kThreads) stage.boxes[i] = list.box(boxes, queue[i]);
    __syncthreads();

    // Keep those that no better box suppresses.
    for (int first = 0; first < found && kept.count < list.limit; first += CandidateGroup::kSize)
      keep_from_group(list, queue + first, stage.boxes + first, found - first, kept);
    if (found < round) break;
    left.floor = queue[found - 1] + 1;
  }

  // Learn how many rows the earlier lists take, and write this one's after them.
  selected +=
      close_list(problem, run, list, kept.count, scratch.sync->list_ends) * NmsPlan::kColumns;
  if (scratch.sync->departures.warp_is_last(list.lists))
    clear_by_warp(scratch.sync->list_ends, list.lists);
  list.write_rows(kept.indices, kept.count, selected);
}

}  // namespace winnow::nms
