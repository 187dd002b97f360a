// A box's fate depends only on better boxes that touch it, on theirs, and so on, and such chains
// are nearly always short. So the plane is cut into tiles, and a block suppresses among the boxes
// in and around each. To that block, a box is
//   suppressed   if a box that is surely kept conflicts with it;
//   surely kept  if all its possible conflicts are in sight, and the better ones are suppressed;
//   undecided    otherwise.
// The first two are what the sequential algorithm finds, by induction on the order of score. The
// chain decides the rest. Leaving out suppressed boxes changes nothing for it.
#include "cuda_kernels/select/nms_prune.cuh"

#include <algorithm>

#include "cuda_kernels/primitives/append.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"
#include "cuda_kernels/select/nms_tiling.cuh"

namespace winnow::nms {
namespace {

enum Phase : uint8_t { kCut, kBin, kSuppress };

// A block bins a slice of a list, and makes a copy of a box for each tile that sees it. The slices
// share their room for copies, since one may hold a whole crowd that lies across a cut.
constexpr int kSliceBoxes = 2 * kThreads;
constexpr int kMeanSliceCopies = kSliceBoxes * 5 / 2;
constexpr int kMaxSliceCopies = kSliceBoxes * 8;
constexpr int kMaxSlices = kThreads;

constexpr int kSlotBits = 11;
constexpr int kMaxTileCopies = 1 << kSlotBits;  // A tile with more leaves its boxes undecided.

// A tile's copy of a candidate, as an Entry that orders as the candidate's does. Below the box's
// index it has the slot where the box lies on chip, and its Placement.
struct Copy {
  static constexpr int kIndexShift = kSlotBits + kPlacementBits;
  static_assert(kMaxSlices * kSliceBoxes <= 1 << (32 - kIndexShift));

  Entry entry;

  __device__ static Copy of(uint32_t key, uint32_t box_index, uint32_t placement) {
    return {make_entry(key, box_index << kIndexShift | placement)};
  }

  __device__ Copy in_slot(uint32_t slot) const { return {entry | slot << kPlacementBits}; }
  __device__ uint32_t slot() const { return (entry >> kPlacementBits) % kMaxTileCopies; }
  __device__ bool is(Placement placement) const { return (entry & placement) != 0; }

  __device__ Survivor survivor(bool is_surely_kept) const {
    return Survivor::of(key_of<uint32_t>(entry), uint32_t(entry) >> kIndexShift, is_surely_kept);
  }
};

// The copies that one slice has for one tile.
struct Bin {
  uint32_t first : 21;
  uint32_t count : 11;
};
static_assert(kMaxSlices * kMeanSliceCopies < 1 << 21 && kSliceBoxes < 1 << 11);

// For each list.
struct PruningPlan {
  uint32_t slices;
  uint32_t most_tiles;
  uint32_t tile_boxes;
  uint32_t sample_stride;
  uint32_t min_candidates;
  int64_t survivor_pitch;

  WINNOW_HOST_DEVICE int64_t copies() const { return int64_t{slices} * kMeanSliceCopies; }
  WINNOW_HOST_DEVICE int64_t scratch_bytes() const {
    return round_up(sizeof(Tiling) + copies() * (sizeof(Box) + sizeof(Copy)) +
                        slices * most_tiles * sizeof(Bin),
                    sizeof(Box) * kLanes);
  }
};

// A list's scratch. Each phase writes its part, for the next to read.
struct Scratch {
  Box* boxes;    // A stretch for each slice, ordered by tile.
  Copy* copies;  // Likewise.
  Tiling* tiling;
  Bin* bins;  // [slices, most_tiles].

  __device__ Scratch(const PruningPlan& plan, char* bytes)
      : boxes(reinterpret_cast<Box*>(bytes)),
        copies(reinterpret_cast<Copy*>(boxes + plan.copies())),
        tiling(reinterpret_cast<Tiling*>(copies + plan.copies())),
        bins(reinterpret_cast<Bin*>(tiling + 1)) {}
};

struct SurvivorList {
  Pruning::Counts& counts;
  Entry* entries;

  // The whole warp calls it.
  __device__ void append_if(bool condition, Survivor survivor) const {
    const Places places = reserve_places(&counts.survivors, condition);
    if (condition) entries[places.first + places.before] = survivor.entry;
    const int undecided = __popc(__ballot_sync(kAllLanes, condition && !survivor.is_surely_kept()));
    if (lane_id() == 0 && undecided > 0) atomicAdd(&counts.undecided, undecided);
  }
};

// A counting sort of a slice's boxes by tile. It lies in shared memory, and the whole block makes
// each call.
class SliceBinner {
 public:
  // Leaves an empty box in the place of one that is no candidate. A candidate that is empty itself
  // conflicts with nothing, so it needs no tile.
  __device__ void load(const List& list, const StoredBoxes& boxes,
                       const Scores<StoredScores>& scores, uint32_t first,
                       const SurvivorList& survivors) {
#pragma unroll
    for (int i = threadIdx.x; i < kSliceBoxes; i += kThreads) {
      const bool exists = first + i < list.length;
      const Entry entry = exists ? scores.reader.entry(first + i) : kNoEntry<Entry>;
      const Box box = exists ? list.box(boxes, first + i) : empty_box();
      keys_[i] = key_of<uint32_t>(entry);
      boxes_[i] = scores.is_candidate(entry) ? box : empty_box();
      survivors.append_if(scores.is_candidate(entry) && is_empty(box),
                          Survivor::of(keys_[i], first + i, /*is_surely_kept=*/true));
    }
  }

  // Returns false if the copies find no room.
  __device__ bool bin(const NmsRule& rule, const PruningPlan& plan, uint32_t slice,
                      const Scratch& scratch, uint32_t* copies_taken) {
    // Make a histogram of the tiles.
    cursors_[threadIdx.x] = 0;
    tiling_.copy_from(*scratch.tiling);
    for_each_copy(rule, [&](int, uint32_t tile, uint32_t) { atomicAdd(&cursors_[tile], 1); });

    // Scan it, and reserve whole sectors of the scratch.
    const uint32_t count = cursors_[threadIdx.x];
    const auto [before, total] = whole_block().scan(count);
    if (total > kMaxSliceCopies) return false;
    constexpr int kCopiesPerSector = 32 / sizeof(Copy);
    if (threadIdx.x == 0) first_ = atomicAdd(copies_taken, round_up(total, kCopiesPerSector));
    cursors_[threadIdx.x] = before;
    __syncthreads();
    if (first_ + total > plan.copies()) return false;
    if (threadIdx.x < plan.most_tiles)
      scratch.bins[slice * plan.most_tiles + threadIdx.x] = {first_ + before, count};

    // Order the copies on chip, so that they are written in whole sectors.
    for_each_copy(rule, [&](int i, uint32_t tile, uint32_t placement) {
      order_[atomicAdd(&cursors_[tile], 1)] = i << kPlacementBits | placement;
    });
    for (uint32_t at = threadIdx.x; at < total; at += kThreads) {
      const uint32_t i = order_[at] >> kPlacementBits,
                     placement = order_[at] % (1 << kPlacementBits);
      scratch.boxes[first_ + at] = boxes_[i];
      scratch.copies[first_ + at] = Copy::of(keys_[i], slice * kSliceBoxes + i, placement);
    }
    return true;
  }

 private:
  template <typename Visit>
  __device__ void for_each_copy(const NmsRule& rule, const Visit& visit) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < kSliceBoxes; i += kThreads)
      if (const Box box = boxes_[i]; !is_empty(box))
        tiling_.for_each_tile_seeing(core_of(box, rule), [&](uint32_t tile, uint32_t placement) {
          visit(i, tile, placement);
        });
    __syncthreads();
  }

  Tiling tiling_;
  Box boxes_[kSliceBoxes];
  uint32_t keys_[kSliceBoxes];
  uint32_t cursors_[kMaxTiles];
  uint16_t order_[kMaxSliceCopies];
  uint32_t first_;  // Of the slice's places in the scratch.
};

// Suppression among the boxes that one tile sees. It lies in shared memory, and the whole block
// makes each call.
class TileSuppressor {
 public:
  __device__ void run(const NmsRule& rule, const PruningPlan& plan, uint32_t tile,
                      const Scratch& scratch, const SurvivorList& survivors) {
    // Find the tile's bin in every slice.
    const Bin bin =
        threadIdx.x < plan.slices ? scratch.bins[threadIdx.x * plan.most_tiles + tile] : Bin{};
    const Prefix<uint32_t> places = whole_block().scan<uint32_t>(bin.count);
    const uint32_t count = places.total;
    bin_ends_[threadIdx.x] = places.before + bin.count;
    bin_shifts_[threadIdx.x] = bin.first - places.before;
    __syncthreads();
    const auto source = [&](uint32_t i) {
      return i + bin_shifts_[partition_point(plan.slices,
                                             [&](uint32_t at) { return bin_ends_[at] <= i; })];
    };
    if (count > kMaxTileCopies)
      return append_those_at_home(count, survivors, [&](uint32_t i) {
        return Outcome{scratch.copies[source(i)], /*is_surely_kept=*/false};
      });

    // Load the copies, and sort them by score.
    for (uint32_t slot = threadIdx.x; slot < count; slot += kThreads) {
      const uint32_t from = source(slot);
      boxes_[slot] = scratch.boxes[from];
      entries_[slot] = scratch.copies[from].in_slot(slot).entry;
    }
    sort_in_block(entries_, count);
    order_boxes(count);

    // Decide them in that order. Those that are not suppressed move to the front.
    int live = 0;
    for (int first = 0; first < count; first += CandidateGroup::kSize)
      live += decide_group(rule, first, count - first, live);
    append_those_at_home(live, survivors,
                         [&](uint32_t i) { return Outcome{{entries_[i]}, is_surely_kept_[i]}; });
  }

 private:
  struct Outcome {
    Copy copy;
    bool is_surely_kept;
  };

  template <typename OutcomeAt>
  __device__ static void append_those_at_home(uint32_t count, const SurvivorList& survivors,
                                              const OutcomeAt& outcome_at) {
    for (uint32_t i = threadIdx.x; i - lane_id() < count; i += kThreads) {
      const Outcome outcome = i < count ? outcome_at(i) : Outcome{};
      survivors.append_if(outcome.copy.is(kAtHome), outcome.copy.survivor(outcome.is_surely_kept));
    }
  }

  // Moves each box from its slot to its entry's place.
  __device__ void order_boxes(uint32_t count) {
    Box held[kMaxTileCopies / kThreads];
#pragma unroll
    for (int i = 0, at = threadIdx.x; i < kMaxTileCopies / kThreads; ++i, at += kThreads)
      held[i] = at < count ? boxes_[Copy{entries_[at]}.slot()] : empty_box();
    __syncthreads();
#pragma unroll
    for (int i = 0, at = threadIdx.x; i < kMaxTileCopies / kThreads; ++i, at += kThreads)
      if (at < count) boxes_[at] = held[i];
    __syncthreads();
  }

  // Decides the CandidateGroup at `first`, of the `left` candidates that remain. Those that are not
  // suppressed join the `live` ones before them, and it returns their number.
  __device__ int decide_group(const NmsRule& rule, int first, int left, int live) {
    const int candidate = group_.candidate();
    const bool exists = candidate < left;
    const Box box = exists ? boxes_[first + candidate] : empty_box();
    const Copy copy{exists ? entries_[first + candidate] : 0};

    // Test each candidate against the live boxes, and then against the better ones of the group.
    bool is_suppressed = !exists, is_in_doubt = !copy.is(kEnclosed);
#pragma unroll 2
    for (int i = group_.part(); i < live && !is_suppressed; i += group_.kParts) {
      if (!rule.conflict(Box(boxes_[i]), box)) continue;
      is_suppressed = is_surely_kept_[i];
      is_in_doubt = true;
    }
    is_suppressed = group_.holds_in_any_part(is_suppressed);
    is_in_doubt = group_.holds_in_any_part(is_in_doubt);
    if (group_.part() == 0) is_in_doubt_[candidate] = is_in_doubt;
    group_.find_conflicts(rule, boxes_ + first, box, !is_suppressed);

    // Apply the two rules in turn until they find nothing new. Every warp does.
    const auto those = [](const auto& holds) {
      return uint64_t{__ballot_sync(kAllLanes, holds(lane_id() + kLanes))} << kLanes |
             __ballot_sync(kAllLanes, holds(lane_id()));
    };
    const uint64_t alive = those([&](int i) { return group_.is_alive(i); });
    const uint64_t free_of_doubt = alive & ~those([&](int i) { return is_in_doubt_[i]; });
    const auto clear_of = [&](uint64_t others) {
      return those([&](int i) { return (group_.conflicts(i) & others) == 0; });
    };
    uint64_t kept = 0, unsuppressed = alive;
    for (uint64_t more = 0; (more = free_of_doubt & clear_of(unsuppressed)) != kept;) {
      kept = more;
      unsuppressed = alive & clear_of(kept);
    }

    if (group_.part() == 0 && (unsuppressed >> candidate & 1) != 0) {
      const int place = live + group_.count_before(unsuppressed);
      boxes_[place] = box;
      entries_[place] = copy.entry;
      is_surely_kept_[place] = (kept >> candidate & 1) != 0;
    }
    __syncthreads();
    return __popcll(unsuppressed);
  }

  Box boxes_[kMaxTileCopies];
  Entry entries_[kMaxTileCopies];  // Copies.
  bool is_surely_kept_[kMaxTileCopies];
  uint32_t bin_ends_[kMaxSlices];    // Among the tile's copies.
  uint32_t bin_shifts_[kMaxSlices];  // From a place among those to one in the scratch.
  CandidateGroup group_;
  bool is_in_doubt_[CandidateGroup::kSize];
};

union OnChip {
  BoxSample sample;
  SliceBinner binner;
  TileSuppressor suppressor;
};

// Returns false if a sample shows that pruning would not pay: the candidates are few, or most of
// them crowd into tiles that would overflow.
__device__ bool cut_tiles(const List& list, const StoredBoxes& boxes,
                          const Scores<StoredScores>& scores, const PruningPlan& plan,
                          BoxSample& sample, Tiling& tiling) {
  const uint32_t samples = sample.draw(list, boxes, scores, plan.sample_stride);
  const uint32_t estimate = samples * plan.sample_stride;
  if (samples == 0 || estimate < plan.min_candidates) return false;
  const uint32_t tiles = ::min(::max(estimate / plan.tile_boxes, 1u), plan.most_tiles);
  const uint32_t crowd = kMaxTileCopies * 3 / 4 / plan.sample_stride;
  return sample.cut(list, boxes, samples, ::min(tiles, samples), crowd, tiling) <= samples * 3 / 4;
}

// For each list, one block cuts the tiles, then one bins each slice, and then one takes each tile.
// The pointers are the op's three inputs, two pieces of zeroed scratch, the lists' Scratch, and
// their survivors.
__global__ void __launch_bounds__(kThreads, 2)
    nms_prune(Problem problem, PruningPlan plan, const float* boxes, const float* scores,
              const float* threshold, TicketCounter* tickets, Pruning* prunings, char* all_scratch,
              Entry* all_survivors, Run run) {
  extern __shared__ uint4 dynamic_shared[];
  OnChip& on_chip = *reinterpret_cast<OnChip*>(dynamic_shared);
  const uint32_t lists = problem.plan.most_lists(), ticket = tickets->take(gridDim.x);
  const List list(problem, run, ticket % lists);
  const uint32_t task = ticket / lists;
  const StoredInputs inputs{{boxes}, {scores}, threshold};
  const Scratch scratch(plan, all_scratch + list.index * plan.scratch_bytes());
  PhaseBarrier& phases = prunings[list.index].phases;
  Pruning::Counts& counts = prunings[list.index].counts;
  const SurvivorList survivors{counts, all_survivors + list.index * plan.survivor_pitch};
  const auto candidates = [&] {
    return Scores<StoredScores>(problem, list, inputs.scores, inputs.threshold(list.rule));
  };

  if (task == 0) {
    // Cut the tiles.
    cut_tiles(list, inputs.boxes, candidates(), plan, on_chip.sample, *scratch.tiling)
        ? phases.open(kBin)
        : phases.cancel();
  } else if (const uint32_t slice = task - 1; slice < plan.slices) {
    // Load the slice while that goes on, and then bin it. Many outsize boxes end the pruning.
    on_chip.binner.load(list, inputs.boxes, candidates(), slice * kSliceBoxes, survivors);
    const bool is_binned = phases.enter(kBin) == PhaseBarrier::Turn::kOpen &&
                           on_chip.binner.bin(list.rule, plan, slice, scratch, &counts.copies);
    if (!is_binned && threadIdx.x == 0) atomicAdd(&counts.failures, 1);
    if (!phases.is_last_to_arrive(plan.slices)) return;
    counts.failures == 0 ? phases.open(kSuppress) : phases.cancel();
  } else if (phases.enter(kSuppress) == PhaseBarrier::Turn::kOpen) {
    // Suppress within the tile.
    on_chip.suppressor.run(list.rule, plan, slice - plan.slices, scratch, survivors);
  }
}

}  // namespace

void launch_pruning(const Problem& problem, const NmsBuffers& buffers,
                    const PruningOutputs& outputs, Recorder& recorder) {
  constexpr int64_t kSamplesPerTile = 16;
  const int64_t lists = problem.plan.most_lists(), length = problem.plan.boxes.capacity();
  const int64_t min_boxes = recorder.tuning("nms_min_pruned_boxes");
  if (problem.plan.limit.capacity() < min_boxes || length > kMaxSlices * kSliceBoxes) return;

  const int64_t tile_boxes = recorder.tuning("nms_tile_boxes");
  const PruningPlan plan{
      .slices = uint32_t(ceil_div(length, kSliceBoxes)),
      .most_tiles = uint32_t(std::clamp<int64_t>(length / tile_boxes, 1, kMaxTiles)),
      .tile_boxes = uint32_t(tile_boxes),
      .sample_stride =
          uint32_t(std::max(tile_boxes / kSamplesPerTile, ceil_div(length, kMaxSamples))),
      .min_candidates = uint32_t(min_boxes),
      .survivor_pitch = outputs.pitch};
  recorder.launch("nms_prune", nms_prune,
                  {lists * (1 + plan.slices + plan.most_tiles), kThreads, sizeof(OnChip)}, problem,
                  plan, buffers.boxes, buffers.scores, buffers.score_threshold,
                  recorder.zeroed_scratch(sizeof(TicketCounter)), outputs.prunings,
                  recorder.scratch(lists * plan.scratch_bytes()), outputs.survivors,
                  recorder.run());
}

}  // namespace winnow::nms
