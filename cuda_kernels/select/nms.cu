// A candidate is only ever tested against boxes that were kept, and against its near neighbours in
// score, so no overlap matrix exists. Many lists get a block each. A few long lists are sorted by
// the whole device, and then a chain of blocks each settles one chunk.
#include "cuda_kernels/select/nms.h"

#include <cmath>

#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/select/nms_lists.cuh"
#include "cuda_kernels/select/select_layout.h"
#include "cuda_kernels/select/select_sort.cuh"

namespace winnow {
namespace {

using namespace nms;

__device__ float threshold_of(const Problem& problem, const float* on_device) {
  return on_device != nullptr ? *on_device : problem.plan.rule.score_threshold;
}

__global__ void __launch_bounds__(kThreads, 2)
    nms_block_lists(Problem problem, int round, const float* boxes, const float* scores,
                    const float* threshold, TicketCounter* tickets, ArrivalCounter* departures,
                    Flag* list_ends, Box* overflow, uint32_t* indices, int64_t* selected, Run run) {
  suppress_in_blocks(problem, round, StoredBoxes{boxes}, StoredScores{scores},
                     threshold_of(problem, threshold),
                     {tickets, departures, list_ends, overflow, indices}, selected, run);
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

  const List list(problem, run, blockIdx.x / runs.per_row);
  const Scores<StoredScores> all(problem, list, {scores}, threshold_of(problem, threshold));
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
    if (sorted_boxes != nullptr) sorted_boxes[start + i] = list.box(StoredBoxes{boxes}, entries[i]);
  }
  if (threadIdx.x == 0) lengths[blockIdx.x] = count;
}

// The last merge also decodes the boxes.
__global__ void __launch_bounds__(RunMerge::kThreads)
    nms_merge_runs(Problem problem, RunMerge merge, const float* boxes, const Entry* entries,
                   const uint32_t* lengths, Entry* merged, uint32_t* merged_lengths,
                   Box* sorted_boxes, Run run) {
  const List list(problem, run, merge.row());
  merge.place(entries, lengths, merged_lengths, [&](int64_t to, uint32_t rank, Entry entry) {
    merged[to * merge.to.pitch + rank] = entry;
    if (sorted_boxes != nullptr)
      sorted_boxes[to * merge.to.pitch + rank] = list.box(StoredBoxes{boxes}, entry);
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
  const List list(problem, run, ticket / chunks);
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
  const NmsLayout layout = nms_layout(plan, recorder);
  const bool overflows = plan.limit.capacity() > kNmsBoxesOnChip;
  const DeviceRef tickets = recorder.zeroed_scratch(sizeof(TicketCounter));
  const DeviceRef departures = recorder.zeroed_scratch(sizeof(ArrivalCounter));
  const DeviceRef list_ends = recorder.zeroed_scratch(plan.most_lists() * sizeof(Flag));
  const DeviceRef overflow = recorder.scratch(overflows ? plan.most_selected() * sizeof(Box) : 0);
  const DeviceRef indices = recorder.scratch(plan.most_selected() * sizeof(uint32_t));
  const DeviceRef tail = recorder.zeroed_scratch(sizeof(ArrivalCounter));
  const Fusable form{CountedNmsPlan{plan, problem.count},
                     DType::kInt64,
                     {buffers.boxes, buffers.scores, buffers.score_threshold},
                     buffers.selected,
                     {tickets, departures, list_ends, overflow, indices, tail}};
  recorder.fusable(form, [&] {
    recorder.launch("nms_block_lists", nms_block_lists, layout.grid, problem, layout.round,
                    buffers.boxes, buffers.scores, buffers.score_threshold, tickets, departures,
                    list_ends, overflow, indices, buffers.selected, recorder.run());
  });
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
  const Problem problem{plan, count, index_bits_for(plan.boxes.capacity())};
  const int64_t boxes = plan.boxes.capacity();
  const bool is_chained = plan.most_lists() <= recorder.tuning("nms_max_chained_lists") &&
                          boxes >= recorder.tuning("nms_min_chained_boxes") &&
                          (plan.limit.capacity() >= recorder.tuning("nms_min_chained_limit") ||
                           boxes > recorder.tuning("nms_max_unchained_boxes"));
  (is_chained ? launch_chain : launch_block_lists)(problem, buffers, recorder);
}

}  // namespace winnow
