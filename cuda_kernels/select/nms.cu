// A candidate is only ever tested against boxes that were kept, and against its near neighbours in
// score, so no overlap matrix exists. Many lists get a block each. A few long lists are sorted by
// the whole device, and then a chain of blocks each settles one chunk.
#include "cuda_kernels/select/nms.h"

#include <cmath>

#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/flag.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"
#include "cuda_kernels/select/select_block.cuh"

namespace winnow {
namespace {

using Entry = uint64_t;

constexpr int kThreads = kMaxSelectThreads;

struct Problem {
  NmsPlan plan;
  EntryFormat<uint32_t> format;
  Dim count;

  // The same as `format`, but with the type's part known to the compiler, which saves registers.
  __device__ EntryFormat<uint32_t> float_format() const {
    constexpr OrderKey<uint32_t> kOrder = order_key<uint32_t>(DType::kFloat32, /*descending=*/true);
    EntryFormat<uint32_t> known = format;
    known.order = kOrder;
    known.element_bytes = sizeof(float);
    return known;
  }
};

// One batch and class, at the sizes that this run turns out to have.
struct List {
  const NmsRule& rule;
  uint32_t index;
  uint32_t classes;
  uint32_t lists;
  uint32_t length;
  uint32_t limit;
  const float* boxes;

  __device__ List(const Problem& problem, const Run& run, const float* all_boxes, uint32_t index)
      : rule(problem.plan.rule),
        index(index),
        classes(run.size(problem.plan.classes)),
        lists(run.size(problem.plan.batches) * classes),
        length(is_real() ? run.size(problem.plan.boxes) : 0),
        limit(::min(uint32_t(run.size(problem.plan.limit)), length)),
        boxes(all_boxes + (is_real() ? int64_t{batch()} * length * NmsPlan::kBoxNumbers : 0)) {}

  __device__ bool is_real() const { return index < lists; }
  __device__ uint32_t batch() const { return index / classes; }

  __device__ Box box(Entry entry) const {
    return rule.decode(boxes + int64_t{uint32_t(entry)} * NmsPlan::kBoxNumbers);
  }

  // The number in one column of the output's row for a box.
  __device__ int64_t cell(uint32_t column, uint32_t box) const {
    return column == 0 ? batch() : column == 1 ? index % classes : box;
  }
};

// A list's scores. Its candidates are the entries in [floor, bound].
struct Scores {
  RowReader<uint32_t, /*kTileQuads=*/3> reader;
  Entry floor;
  Entry bound = kNoEntry<Entry> - 1;

  __device__ Scores(const Problem& problem, const List& list, const float* scores,
                    const float* threshold)
      : reader(problem.float_format(), scores, int64_t{list.index} * list.length, 1, list.length) {
    const auto key = [&](float score) { return problem.format.order(bits_as<uint32_t>(score)); };
    floor = make_entry(key(INFINITY), 0);  // Only NaN comes before it.
    if (list.rule.has_score_threshold)
      bound = make_entry(key(threshold ? *threshold : list.rule.score_threshold), 0) - 1;
  }
};

// Lists form groups, a list for each thread. The last of a group posts the rows up to its own end,
// and the others only their own rows. The whole block calls these two.

// The output row at which a list starts.
__device__ int64_t await_first_row(const List& list, const Flag* list_ends) {
  const int64_t other = int64_t{list.index / kThreads * kThreads + threadIdx.x} - 1;
  return whole_block().sum(other >= 0 && other < list.index ? list_ends[other].await().value() : 0);
}

// The same, for the one block that knows how many boxes the list keeps.
__device__ int64_t close_list(const Problem& problem, const Run& run, const List& list,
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
__device__ void count_nothing_if_no_lists(const Problem& problem, const Run& run,
                                          const List& list) {
  if (list.lists == 0 && blockIdx.x == 0 && threadIdx.x == 0) run.set_count(problem.count, 0);
}

// Greedy suppression among a warp's 32 candidates, of which at most `room` are kept. `rivals` marks
// the lanes that conflict with this one. Each round fixes at least the next lane, and real data
// takes only a few.
__device__ uint32_t settle(bool alive, uint32_t rivals, uint32_t room) {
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
  static constexpr uint32_t kOnChip = 512;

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

constexpr int kTile = 2 * kWarpSize;
constexpr int kThreadsPerCandidate = kThreads / kTile;
constexpr int kRivalsPerThread = 8;
static_assert(kThreadsPerCandidate * kRivalsPerThread == kTile);

// Settles the next `size` candidates, at most kTile. Eight neighbouring lanes share a candidate.
__device__ void settle_tile(const List& list, const Entry* entries, const Box* boxes, int size,
                            KeptBoxes& kept) {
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
  const int low = lane_id(), high = low + kWarpSize;
  const auto rivals_of = [&](int own) { return *reinterpret_cast<const uint2*>(rivals[own]); };
  const uint32_t room = list.limit - kept.count;
  const uint32_t first = settle(alive[low], rivals_of(low).x, room);
  const uint32_t second = settle(alive[high] && (rivals_of(high).x & first) == 0, rivals_of(high).y,
                                 room - __popc(first));
  const uint64_t winners = uint64_t{second} << kWarpSize | first;
  if (part == 0 && (winners >> candidate & 1) != 0)
    kept.put(kept.count + __popcll(winners & ((uint64_t{1} << candidate) - 1)), box,
             entries[candidate]);
  kept.count += __popcll(winners);
  __syncthreads();
}

constexpr int kMaxRound = 1024;

// A block for each list. It selects and sorts the best `round` candidates that remain, settles
// them, and repeats until it reaches the limit or runs out.
__global__ void __launch_bounds__(kThreads, 2)
    nms_block_lists(Problem problem, int round, const float* boxes, const float* scores,
                    const float* threshold, TicketCounter* tickets, ArrivalCounter* departures,
                    Flag* list_ends, Box* overflow, uint32_t* indices, int64_t* selected, Run run) {
  __shared__ Entry queue[2 * kMaxRound];
  __shared__ union {
    uint4 histogram[kThreads];
    Box boxes[kMaxRound];
  } stage;
  __shared__ Box on_chip[KeptBoxes::kOnChip];

  const List list(problem, run, boxes, tickets->take(gridDim.x));
  if (!list.is_real()) return count_nothing_if_no_lists(problem, run, list);
  Scores left(problem, list, scores, threshold);
  const int64_t first_kept = int64_t{list.index} * list.limit;
  KeptBoxes kept{on_chip, overflow + first_kept, indices + first_kept};

  for (; kept.count < list.limit; round = ::min(2 * round, kMaxRound)) {
    BlockSelector<uint32_t> selector(problem.format, round, queue, 2 * kMaxRound, stage.histogram,
                                     left.bound);
    for (uint32_t tile = 0; left.reader.has_tile(tile); ++tile)
      selector.offer(left.reader.tile(tile), left.floor);
    const int found = selector.finish();
    for (int i = threadIdx.x; i < found; i += kThreads) stage.boxes[i] = list.box(queue[i]);
    __syncthreads();
    for (int first = 0; first < found && kept.count < list.limit; first += kTile)
      settle_tile(list, queue + first, stage.boxes + first, ::min(found - first, kTile), kept);
    if (found < round) break;
    left.floor = queue[found - 1] + 1;
  }

  selected += close_list(problem, run, list, kept.count, list_ends) * NmsPlan::kColumns;
  if (departures->warp_is_last(list.lists)) clear_by_warp(list_ends, list.lists);
  for (int64_t at = threadIdx.x; at < int64_t{kept.count} * NmsPlan::kColumns; at += kThreads)
    selected[at] = list.cell(at % NmsPlan::kColumns, kept.indices[at / NmsPlan::kColumns]);
}

constexpr int kChunk = 256;
constexpr int kChunkWords = kChunk / kWarpSize;

// Sorts the candidates among each run of scores. Where a list is one run, it also decodes their
// boxes. On the way it clears the chain's flags.
__global__ void __launch_bounds__(kThreads)
    nms_sort_runs(Problem problem, Runs runs, const float* boxes, const float* scores,
                  const float* threshold, Entry* sorted, uint32_t* lengths, Box* sorted_boxes,
                  Flag* flags, int64_t flag_count, Run run) {
  extern __shared__ Entry entries[];
  __shared__ int count;
  for (int64_t at = blockIdx.x * kThreads + threadIdx.x; at < flag_count;
       at += gridDim.x * kThreads)
    flags[at] = {};
  if (threadIdx.x == 0) count = 0;
  __syncthreads();

  const List list(problem, run, boxes, blockIdx.x / runs.per_row);
  const Scores all(problem, list, scores, threshold);
  const uint32_t first = blockIdx.x % runs.per_row * runs.pitch;
  const uint32_t end = ::min(first + runs.pitch, list.length);
#pragma unroll 4
  for (uint32_t box = first + threadIdx.x; box < end; box += kThreads)
    if (const Entry entry = all.reader.entry(box); all.floor <= entry && entry <= all.bound)
      entries[atomicAdd(&count, 1)] = entry;
  __syncthreads();
  sort_in_block(entries, count);

  const int64_t start = int64_t{blockIdx.x} * runs.pitch;
  for (int i = threadIdx.x; i < count; i += kThreads) {
    sorted[start + i] = entries[i];
    if (sorted_boxes != nullptr) sorted_boxes[start + i] = list.box(entries[i]);
  }
  if (threadIdx.x == 0) lengths[blockIdx.x] = count;
}

// The last merge also decodes the boxes.
__global__ void __launch_bounds__(RunMerge::kThreads)
    nms_merge_runs(Problem problem, RunMerge merge, const float* boxes, const Entry* entries,
                   const uint32_t* lengths, Entry* merged, uint32_t* merged_lengths,
                   Box* sorted_boxes, Run run) {
  const List list(problem, run, boxes, merge.row());
  merge.place(entries, lengths, merged_lengths, [&](int64_t to, uint32_t rank, Entry entry) {
    merged[to * merge.to.pitch + rank] = entry;
    if (sorted_boxes != nullptr) sorted_boxes[to * merge.to.pitch + rank] = list.box(entry);
  });
}

// Every waiting warp of a list polls the same cache line. Those with `chunks` still between it and
// their own have time to spare, and leave the line to the next chunk.
__device__ void yield_to(uint32_t chunks) {
  if (chunks > 0) __nanosleep(256 * ::min(chunks, 8u));
}

// What a block knows of its chunk of a list's sorted candidates. A word has a bit for each of 32.
struct Chunk {
  Box boxes[kChunk];
  uint32_t rivals[kChunkWords][kChunk];  // Those in the chunk that conflict with a candidate.
  uint32_t beaten[kChunkWords];          // By a box of an earlier chunk.
  uint32_t winners[kChunkWords];
  uint32_t kept_before;

  __device__ void find_rivals(const NmsRule& rule, int size) {
    const int candidate = threadIdx.x % kChunk;
    if (candidate / kWarpSize * kWarpSize >= size) return;
    const Box box = boxes[candidate];
    for (int word = threadIdx.x / kChunk; word <= candidate / kWarpSize;
         word += kThreads / kChunk) {
      uint32_t found = 0;
#pragma unroll 4
      for (int bit = 0; bit < kWarpSize; ++bit)
        if (rule.conflict(Box(boxes[word * kWarpSize + bit]), box)) found |= 1 << bit;
      rivals[word][candidate] = found;
    }
  }

  // Tests the chunk against the winners of the `words` earlier words, as their verdicts come in.
  // A warp takes half of the chunk and every eighth word, and needs no barrier. Returns false if
  // the list closes first.
  __device__ bool face_earlier(const NmsRule& rule, const Box* earlier, uint32_t words,
                               const Flag* verdicts, const Flag& closed) {
    constexpr int kOwnWords = kChunkWords * kChunk / kThreads;
    const int warp = threadIdx.x / kWarpSize, first_own = warp / kChunkWords * kOwnWords;
    Box own[kOwnWords];
#pragma unroll
    for (int i = 0; i < kOwnWords; ++i) own[i] = boxes[(first_own + i) * kWarpSize + lane_id()];

    uint32_t lost = 0, kept = 0;
    for (uint32_t word = warp % kChunkWords; word < words; word += kChunkWords) {
      const Box held = earlier[word * kWarpSize + lane_id()];
      Flag::Message verdict{};
      while ((verdict = {__shfl_sync(kAllLanes, verdicts[word].peek().word, 0)}).stage() == 0) {
        if (__any_sync(kAllLanes, closed.peek().stage() != 0)) return false;
        yield_to((words - 1 - word) / kChunkWords);
      }
      kept += __popc(uint32_t(verdict.value()));
      for (uint32_t left = verdict.value(); left != 0; left &= left - 1) {
        const auto from = [&](float side) { return __shfl_sync(kAllLanes, side, __ffs(left) - 1); };
        const Box winner{from(held.left), from(held.top), from(held.right), from(held.bottom)};
#pragma unroll
        for (int i = 0; i < kOwnWords; ++i) {
          if (!rule.conflict(winner, own[i])) continue;
          lost |= 1 << i;
          own[i].left = INFINITY;  // So that it costs no more divisions.
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kOwnWords; ++i)
      if (const uint32_t bits = __ballot_sync(kAllLanes, (lost >> i & 1) != 0); lane_id() == 0)
        atomicOr(&beaten[first_own + i], bits);
    if (first_own == 0 && lane_id() == 0) atomicAdd(&kept_before, kept);
    return true;
  }

  // For one warp. It posts no verdict that reaches the limit, so no later chunk gets this far.
  __device__ void decide(int size, uint32_t limit, Flag* verdicts) {
    uint32_t room = limit - kept_before, kept[kChunkWords] = {};
#pragma unroll
    for (int word = 0; word < kChunkWords; ++word) {
      const int candidate = word * kWarpSize + lane_id();
      if (word * kWarpSize < size) {
        uint32_t lost = beaten[word] >> lane_id() & 1;
#pragma unroll
        for (int before = 0; before < word; ++before)
          lost |= rivals[before][candidate] & kept[before];
        kept[word] = settle(candidate < size && lost == 0, rivals[word][candidate], room);
        room -= __popc(kept[word]);
        if (lane_id() == 0 && room > 0) verdicts[word].post(kept[word]);
      }
      if (lane_id() == 0) winners[word] = kept[word];
    }
  }
};

// A block for each chunk of each list. `sorted`, `boxes` and `verdicts` have `pitch` entries, or
// that many bits, for each list. Only the last chunk's winners are on a block's critical path.
__global__ void __launch_bounds__(kThreads, 2)
    nms_chain(Problem problem, uint32_t pitch, const Entry* sorted, const uint32_t* lengths,
              const Box* boxes, TicketCounter* tickets, Flag* list_ends, Flag* verdicts,
              int64_t* selected, Run run) {
  __shared__ Chunk chunk;
  const uint32_t chunks = (pitch - 1) / kChunk + 1, ticket = tickets->take(gridDim.x);
  const List list(problem, run, nullptr, ticket / chunks);
  const uint32_t first = ticket % chunks * kChunk, candidates = lengths[list.index];
  if (!list.is_real()) return count_nothing_if_no_lists(problem, run, list);
  if (first > 0 && first >= candidates) return;
  if (__syncthreads_or(threadIdx.x == 0 && list_ends[list.index].peek().stage() != 0) != 0) return;
  const int size = ::min(candidates - first, uint32_t{kChunk});
  sorted += int64_t{list.index} * pitch;
  boxes += int64_t{list.index} * pitch;
  verdicts += int64_t{list.index} * chunks * kChunkWords;

  if (threadIdx.x < kChunk)
    chunk.boxes[threadIdx.x] = threadIdx.x < size ? boxes[first + threadIdx.x] : empty_box();
  if (threadIdx.x < kChunkWords) chunk.beaten[threadIdx.x] = 0;
  if (threadIdx.x == 0) chunk.kept_before = 0;
  __syncthreads();
  chunk.find_rivals(list.rule, size);
  const bool is_open =
      chunk.face_earlier(list.rule, boxes, first / kWarpSize, verdicts, list_ends[list.index]);
  if (__syncthreads_and(is_open) == 0) return;
  if (threadIdx.x < kWarpSize) chunk.decide(size, list.limit, verdicts + first / kWarpSize);
  __syncthreads();

  const int own_word = threadIdx.x / kWarpSize;
  uint32_t kept = chunk.kept_before, place = 0;
  bool wins = false;
#pragma unroll
  for (int word = 0; word < kChunkWords; ++word) {
    const uint32_t winners = chunk.winners[word];
    if (word == own_word) {
      place = kept + __popc(winners & lower_lanes());
      wins = (winners >> lane_id() & 1) != 0;
    }
    kept += __popc(winners);
  }
  const bool is_last = kept == list.limit || first + size == candidates;
  const int64_t first_row =
      is_last ? close_list(problem, run, list, kept, list_ends) : await_first_row(list, list_ends);
  if (!wins) return;
#pragma unroll
  for (int column = 0; column < NmsPlan::kColumns; ++column)
    selected[(first_row + place) * NmsPlan::kColumns + column] =
        list.cell(column, sorted[first + threadIdx.x]);
}

void launch_block_lists(const Problem& problem, const NmsBuffers& buffers, Recorder& recorder) {
  const NmsPlan& plan = problem.plan;
  const int64_t limit = plan.limit.capacity();
  const int64_t round =
      std::clamp<int64_t>(std::max(2 * limit, recorder.tuning("nms_min_round")), 1, kMaxRound);
  const DeviceRef overflow = limit > KeptBoxes::kOnChip
                                 ? recorder.scratch(plan.most_selected() * sizeof(Box))
                                 : DeviceRef{};
  recorder.launch("nms_block_lists", nms_block_lists, {plan.most_lists(), kThreads}, problem, round,
                  buffers.boxes, buffers.scores, buffers.score_threshold,
                  recorder.zeroed_scratch(sizeof(TicketCounter)),
                  recorder.zeroed_scratch(sizeof(ArrivalCounter)),
                  recorder.zeroed_scratch(plan.most_lists() * sizeof(Flag)), overflow,
                  recorder.scratch(plan.most_selected() * sizeof(uint32_t)), buffers.selected,
                  recorder.run());
}

void launch_chain(const Problem& problem, const NmsBuffers& buffers, Recorder& recorder) {
  const int64_t lists = problem.plan.most_lists(), length = problem.plan.boxes.capacity();
  const int32_t run_length = std::min<int64_t>(sorted_run_length(recorder), length);
  Runs runs{int32_t(ceil_div(length, run_length)), run_length};
  const int64_t chunks = lists * ceil_div(length, kChunk);
  const int64_t flag_count = lists + chunks * kChunkWords;
  const DeviceRef flags = recorder.scratch(flag_count * sizeof(Flag));
  const DeviceRef list_ends = flags, verdicts = flags + lists * sizeof(Flag);
  const DeviceRef sorted_boxes = recorder.scratch(lists * length * sizeof(Box));
  const auto boxes_if_whole = [&] { return runs.per_row == 1 ? sorted_boxes : DeviceRef{}; };

  RunBuffers sorted = RunBuffers::make<Entry>(lists, runs, recorder);
  recorder.launch("nms_sort_runs", nms_sort_runs,
                  {lists * runs.per_row, kThreads, int(run_length * sizeof(Entry))}, problem, runs,
                  buffers.boxes, buffers.scores, buffers.score_threshold, sorted.entries,
                  sorted.lengths, boxes_if_whole(), flags, flag_count, recorder.run());

  // Enough ways that two merges always do.
  const int64_t ways = std::max<int64_t>(recorder.tuning("select_merge_ways"),
                                         std::ceil(std::sqrt(double(runs.per_row))));
  while (runs.per_row > 1) {
    const RunMerge merge(runs, merge_ways(runs.per_row, ways), length);
    const RunBuffers merged = RunBuffers::make<Entry>(lists, merge.to, recorder);
    runs = merge.to;
    recorder.launch("nms_merge_runs", nms_merge_runs, merge.grid(lists), problem, merge,
                    buffers.boxes, sorted.entries, sorted.lengths, merged.entries, merged.lengths,
                    boxes_if_whole(), recorder.run());
    sorted = merged;
  }

  recorder.launch("nms_chain", nms_chain, {chunks, kThreads}, problem, length, sorted.entries,
                  sorted.lengths, sorted_boxes, recorder.zeroed_scratch(sizeof(TicketCounter)),
                  list_ends, verdicts, buffers.selected, recorder.run());
}

}  // namespace

void launch_nms(const NmsPlan& plan, const NmsBuffers& buffers, const Dim& count,
                Recorder& recorder) {
  const Problem problem{plan, {DType::kFloat32, /*largest=*/true, plan.boxes.capacity()}, count};
  const int64_t boxes = plan.boxes.capacity();
  const bool is_chained = plan.most_lists() <= recorder.tuning("nms_max_chained_lists") &&
                          boxes >= recorder.tuning("nms_min_chained_boxes") &&
                          (plan.limit.capacity() >= recorder.tuning("nms_min_chained_limit") ||
                           boxes > recorder.tuning("nms_max_unchained_boxes"));
  (is_chained ? launch_chain : launch_block_lists)(problem, buffers, recorder);
}

}  // namespace winnow
