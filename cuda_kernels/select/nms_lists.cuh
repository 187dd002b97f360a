// NonMaxSuppression with a block for each list, and what the other regime shares with it. Winnow's
// own kernel and the generated ones both call this, so they give the same bits. NVRTC compiles this
// too.
#pragma once

#include "core/plans/nms.h"
#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/flag.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"
#include "cuda_kernels/run_state.cuh"
#include "cuda_kernels/select/select_block.cuh"

namespace winnow::nms {

using Entry = uint64_t;

inline constexpr int kThreads = kMaxSelectThreads;

// Of floats, descending. As a constant it saves registers.
WINNOW_HOST_DEVICE constexpr OrderKey<uint32_t> score_order() {
  return {.is_float = ~0u, .offset = 0x7f800000, .ceiling = 0xff000001, .flip = ~0u};
}

struct Problem {
  NmsPlan plan;
  Dim count;
  int32_t index_bits;

  __device__ EntryFormat<uint32_t> format() const {
    return {score_order(), sizeof(float), index_bits};
  }
};

// A generated kernel may compute these instead.
using StoredScores = StoredRows<uint32_t, /*kTileQuads=*/3>;

struct StoredBoxes {
  const float* numbers;

  __device__ float operator()(int64_t at) const { return numbers[at]; }
};

// One batch and class, at the sizes that this run turns out to have.
struct List {
  const NmsRule& rule;
  uint32_t index;
  uint32_t classes;
  uint32_t lists;
  uint32_t length;
  uint32_t limit;
  int64_t first_box;

  __device__ List(const Problem& problem, const Run& run, uint32_t index)
      : rule(problem.plan.rule),
        index(index),
        classes(run.size(problem.plan.classes)),
        lists(run.size(problem.plan.batches) * classes),
        length(is_real() ? run.size(problem.plan.boxes) : 0),
        limit(::min(uint32_t(run.size(problem.plan.limit)), length)),
        first_box(is_real() ? int64_t{batch()} * length : 0) {}

  __device__ bool is_real() const { return index < lists; }
  __device__ uint32_t batch() const { return index / classes; }

  template <typename Boxes>
  __device__ Box box(const Boxes& boxes, Entry entry) const {
    const int64_t at = (first_box + uint32_t(entry)) * NmsPlan::kBoxNumbers;
    const float numbers[] = {boxes(at), boxes(at + 1), boxes(at + 2), boxes(at + 3)};
    return rule.decode(numbers);
  }

  // The number in one column of the output's row for a box.
  __device__ int64_t cell(uint32_t column, uint32_t box) const {
    return column == 0 ? batch() : column == 1 ? index % classes : box;
  }
};

// A list's scores. Its candidates are the entries in [floor, bound].
template <typename Rows>
struct Scores {
  typename Rows::Reader reader;
  Entry floor;
  Entry bound = kNoEntry<Entry> - 1;

  __device__ Scores(const Problem& problem, const List& list, const Rows& scores, float threshold)
      : reader(scores.reader(problem.format(), int64_t{list.index} * list.length, 1, list.length)) {
    const auto key = [](float score) { return score_order()(bits_as<uint32_t>(score)); };
    floor = make_entry(key(empty_box().left), 0);  // That of infinity. Only NaN comes before it.
    if (list.rule.has_score_threshold) bound = make_entry(key(threshold), 0) - 1;
  }
};

// Lists form groups, a list for each thread. The last of a group posts the rows up to its own end,
// and the others only their own rows. The whole block calls these two.

// The output row at which a list starts.
inline __device__ int64_t await_first_row(const List& list, const Flag* list_ends) {
  const int64_t other = int64_t{list.index / kThreads * kThreads + threadIdx.x} - 1;
  return whole_block().sum(other >= 0 && other < list.index ? list_ends[other].await().value() : 0);
}

// The same, for the one block that knows how many boxes the list keeps.
inline __device__ int64_t close_list(const Problem& problem, const Run& run, const List& list,
                                     uint32_t kept, Flag* list_ends) {
  const bool ends_group = list.index % kThreads == kThreads - 1;
  if (threadIdx.x == 0 && !ends_group) list_ends[list.index].post(kept);
  const int64_t first_row = await_first_row(list, list_ends);
  if (threadIdx.x == 0 && ends_group) list_ends[list.index].post(first_row + kept);
  if (threadIdx.x == 0 && list.index == list.lists - 1)
    run.set_count(problem.count, first_row + kept);
  return first_row;
}

// With no lists, none is closed. The whole block calls this before it leaves.
inline __device__ void count_nothing_if_no_lists(const Problem& problem, const Run& run,
                                                 const List& list) {
  if (list.lists == 0 && blockIdx.x == 0 && threadIdx.x == 0) run.set_count(problem.count, 0);
}

// Greedy suppression among a warp's 32 candidates, of which at most `room` are kept. `rivals` marks
// the lanes that conflict with this one. Each round fixes at least the next lane, and real data
// takes only a few.
inline __device__ uint32_t settle(bool alive, uint32_t rivals, uint32_t room) {
  rivals &= lower_lanes();
  uint32_t kept = __ballot_sync(kAllLanes, alive);
  for (uint32_t before = 0; kept != before;) {
    before = kept;
    kept = __ballot_sync(kAllLanes, alive && (rivals & before) == 0);
  }
  return kept & __ballot_sync(kAllLanes, __popc(kept & lower_lanes()) < room);
}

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

inline constexpr int kTile = 2 * kLanes;
inline constexpr int kThreadsPerCandidate = kThreads / kTile;
inline constexpr int kRivalsPerThread = 8;
static_assert(kThreadsPerCandidate * kRivalsPerThread == kTile);

// Settles the next `size` candidates, at most kTile. Eight neighbouring lanes share a candidate.
inline __device__ void settle_tile(const List& list, const Entry* entries, const Box* boxes,
                                   int size, KeptBoxes& kept) {
  __shared__ alignas(uint2) uint8_t rivals[kTile][kThreadsPerCandidate];
  __shared__ bool alive[kTile];

  const int candidate = threadIdx.x / kThreadsPerCandidate;
  const int part = threadIdx.x % kThreadsPerCandidate;
  const Box box = candidate < size ? boxes[candidate] : empty_box();
  const uint32_t beaten = __ballot_sync(
      kAllLanes, candidate >= size || kept.suppress(list.rule, box, part, kThreadsPerCandidate));
  const bool survives = uint8_t(beaten >> (lane_id() - part)) == 0;
  uint32_t found = 0;
#pragma unroll 2
  for (int i = 0; i < kRivalsPerThread && survives; ++i) {
    const int bit = (i + part) % kRivalsPerThread;  // Staggered, to use different banks.
    const int other = part * kRivalsPerThread + bit;
    if (other < candidate && list.rule.conflict(Box(boxes[other]), box)) found |= 1 << bit;
  }
  rivals[candidate][part] = found;
  if (part == 0) alive[candidate] = survives;
  __syncthreads();

  // Every warp works this out, which saves telling the others.
  const int low = lane_id(), high = low + kLanes;
  const auto rivals_of = [&](int own) { return *reinterpret_cast<const uint2*>(rivals[own]); };
  const uint32_t room = list.limit - kept.count;
  const uint32_t first = settle(alive[low], rivals_of(low).x, room);
  const uint32_t second = settle(alive[high] && (rivals_of(high).x & first) == 0, rivals_of(high).y,
                                 room - __popc(first));
  const uint64_t winners = uint64_t{second} << kLanes | first;
  if (part == 0 && (winners >> candidate & 1) != 0)
    kept.put(kept.count + __popcll(winners & ((uint64_t{1} << candidate) - 1)), box,
             entries[candidate]);
  kept.count += __popcll(winners);
  __syncthreads();
}

// The first three start as zero, and are left so.
struct Scratch {
  TicketCounter* tickets;
  ArrivalCounter* departures;  // Of the blocks that no longer read `list_ends`.
  Flag* list_ends;
  Box* overflow;  // This and `indices` have `limit` places for each list's KeptBoxes.
  uint32_t* indices;
};

// A block for each list. It selects and sorts the best `round` candidates that remain, settles
// them, and repeats until it reaches the limit or runs out.
template <typename Boxes, typename Rows>
__device__ void suppress_in_blocks(const Problem& problem, int round, const Boxes& boxes,
                                   const Rows& scores, float threshold, const Scratch& scratch,
                                   int64_t* selected, const Run& run) {
  __shared__ Entry queue[2 * kMaxNmsRound];
  __shared__ union {
    uint4 histogram[kThreads];
    Box boxes[kMaxNmsRound];
  } stage;
  __shared__ Box on_chip[KeptBoxes::kOnChip];

  const List list(problem, run, scratch.tickets->take(gridDim.x));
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
    for (int first = 0; first < found && kept.count < list.limit; first += kTile)
      settle_tile(list, queue + first, stage.boxes + first, ::min(found - first, kTile), kept);
    if (found < round) break;
    left.floor = queue[found - 1] + 1;
  }

  // Learn how many rows the earlier lists take, and write this one's after them.
  selected += close_list(problem, run, list, kept.count, scratch.list_ends) * NmsPlan::kColumns;
  if (scratch.departures->warp_is_last(list.lists)) clear_by_warp(scratch.list_ends, list.lists);
  for (int64_t at = threadIdx.x; at < int64_t{kept.count} * NmsPlan::kColumns; at += kThreads)
    selected[at] = list.cell(at % NmsPlan::kColumns, kept.indices[at / NmsPlan::kColumns]);
}

}  // namespace winnow::nms
