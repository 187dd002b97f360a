// The device sorts each list's candidates, or those that survive pruning by position. Then a chain
// of blocks decides them, a chunk each. A candidate is tested only against its own chunk and
// against boxes that were kept.
#include "cuda_kernels/select/nms_chain.cuh"

#include <cmath>

#include "cuda_kernels/primitives/merge_sort.cuh"
#include "cuda_kernels/select/nms_prune.cuh"
#include "cuda_kernels/select/select_layout.h"

namespace winnow::nms {
namespace {

constexpr int kChunk = 256;
constexpr int kChunkWords = kChunk / kLanes;  // A word has a bit for each of 32 candidates.

struct ChainShape {
  int64_t lists;
  int64_t chunks;  // For each list.

  WINNOW_HOST_DEVICE int64_t places() const { return lists * chunks * kChunk; }
  WINNOW_HOST_DEVICE int64_t flags() const { return places() / kLanes + lists; }
  int64_t scratch_bytes() const {
    return places() * (sizeof(Box) + sizeof(Survivor)) + flags() * sizeof(Flag) +
           lists * sizeof(uint32_t);
  }
};

// One list's part of the scratch. The sort writes it all, and clears the flags.
struct SortedList {
  Box* boxes;  // Not written where every survivor is surely kept.
  Survivor* survivors;
  Flag* keep_masks;  // The chain posts one for each word of survivors.
  Flag* list_ends;   // Of all lists. The last chunk that a list needs posts its end.
  uint32_t* length;

  __device__ SortedList(const ChainShape& shape, Box* scratch, uint32_t list) {
    auto* all_survivors = reinterpret_cast<Survivor*>(scratch + shape.places());
    auto* flags = reinterpret_cast<Flag*>(all_survivors + shape.places());
    boxes = scratch + list * shape.chunks * kChunk;
    survivors = all_survivors + list * shape.chunks * kChunk;
    keep_masks = flags + list * shape.chunks * kChunkWords;
    list_ends = flags + shape.places() / kLanes;
    length = reinterpret_cast<uint32_t*>(flags + shape.flags()) + list;
  }
};

// A row for MergeSort: the survivors of pruning, or else all the list's candidates.
struct ListToSort {
  const Problem& problem;
  const List& list;
  StoredInputs inputs;
  Pruning::Counts pruned;
  const Entry* survivors;
  SortedList sorted;

  __device__ uint32_t places() const {
    return pruned.has_succeeded() ? pruned.survivors : list.length;
  }

  __device__ int load(uint32_t first, uint32_t end, Entry* to) const {
    if (pruned.has_succeeded()) {
      for (uint32_t at = first + threadIdx.x; at < end; at += kThreads)
        to[at - first] = survivors[at];
      return end - first;
    }
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    const Scores<StoredScores> scores(problem, list, inputs.scores, inputs.threshold(list.rule));
#pragma unroll 4
    for (uint32_t box = first + threadIdx.x; box < end; box += kThreads)
      if (const Entry entry = scores.reader.entry(box); scores.is_candidate(entry))
        to[atomicAdd(&count, 1)] = Survivor::of(key_of<uint32_t>(entry), box, false).entry;
    __syncthreads();
    return count;
  }

  // Where the limit may cut the list short, no box is sure of a place in the output.
  __device__ void store(uint32_t rank, Entry entry) const {
    const bool fits_limit = pruned.has_succeeded() && pruned.survivors <= list.limit;
    const Survivor survivor = fits_limit ? Survivor{entry} : Survivor{entry}.undecided();
    sorted.survivors[rank] = survivor;
    if (!fits_limit || pruned.undecided > 0)
      sorted.boxes[rank] = list.box(inputs.boxes, survivor.box_index());
  }

  __device__ void store_length(uint32_t length) const { *sorted.length = length; }
};

// The pointers are the op's three inputs, the pruning's results, MergeSort's two pieces of scratch,
// and the SortedLists.
__global__ void __launch_bounds__(kThreads, 2)
    nms_sort(Problem problem, MergeSortPlan<Entry> plan, ChainShape shape, const float* boxes,
             const float* scores, const float* threshold, Pruning* prunings, Entry* runs,
             MergeSortSync* sync, Box* sorted, Run run) {
  static_assert(kThreads == kMergeSortThreads);

  // Clear the chain's flags.
  Flag* flags = SortedList(shape, sorted, 0).keep_masks;
  for (int64_t at = blockIdx.x * kThreads + threadIdx.x; at < shape.flags();
       at += gridDim.x * kThreads)
    flags[at] = {};

  // Sort the list. Its last block clears what the pruning left.
  const MergeSort<Entry> sort(plan, runs, sync);
  const List list(problem, run, sort.row());
  Pruning& pruning = prunings[list.index];
  const ListToSort row{problem,        list,         {{boxes}, {scores}, threshold},
                       pruning.counts, sort.input(), {shape, sorted, list.index}};
  if (sort.run(row) && threadIdx.x == 0) pruning = {};
}

// The chunks of a list that come before a block's own.
struct EarlierChunks {
  const SortedList& sorted;
  const Flag& list_end;
  uint32_t words;

  // For a warp. Calls `visit(mask, box)` for every `step`-th word from `first` on, as its keep mask
  // comes in, with a box of the word for each lane. Returns false if the list ends first.
  template <typename Visit>
  __device__ bool for_each_word(uint32_t first, uint32_t step, const Visit& visit) const {
    for (uint32_t word = first; word < words; word += step) {
      const Box box = sorted.boxes[word * kLanes + lane_id()];
      Flag::Message mask{};
      while ((mask = {__shfl_sync(kAllLanes, sorted.keep_masks[word].peek().word, 0)}).stage() ==
             0) {
        if (__any_sync(kAllLanes, list_end.peek().stage() != 0)) return false;
        yield_to((words - 1 - word) / kChunkWords);
      }
      visit(uint32_t(mask.value()), box);
    }
    return true;
  }

  // For the block, in a list that cannot end before its chunk.
  __device__ uint32_t count_kept() const {
    uint32_t kept = 0;
    for (uint32_t word = threadIdx.x; word < words; word += kThreads)
      kept += __popcll(sorted.keep_masks[word].await().value());
    return whole_block().sum(kept);
  }

  // Every waiting warp of a list polls the same cache line. Those with `chunks` still between it
  // and their own have time to spare, and leave the line to the next chunk.
  __device__ static void yield_to(uint32_t chunks) {
    if (chunks > 0) __nanosleep(256 * ::min(chunks, 8u));
  }
};

// What a block knows of its chunk. It lies in shared memory, and the whole block makes each call.
class Chunk {
 public:
  // These two leave `kept` and `kept_before` for all to read, and post the chunk's keep masks.

  // For a chunk whose boxes are all surely kept, so that later chunks need not wait for it.
  __device__ void keep_all(int size, const EarlierChunks& earlier) {
    const uint32_t mask = __ballot_sync(kAllLanes, threadIdx.x < size);
    if (const int word = threadIdx.x / kLanes; lane_id() == 0 && word < kChunkWords) {
      kept[word] = mask;
      earlier.sorted.keep_masks[earlier.words + word].post(mask);
    }
    const uint32_t count = earlier.count_kept();
    if (threadIdx.x == 0) kept_before = count;
    __syncthreads();
  }

  // Thread `i` says whether candidate `i` is undecided. Returns false if the list ends first.
  __device__ bool decide(const List& list, int size, bool is_undecided,
                         const EarlierChunks& earlier) {
    // Load the boxes, and list the undecided ones.
    const Box* boxes = earlier.sorted.boxes + earlier.words * kLanes;
    if (threadIdx.x < kChunk)
      boxes_[threadIdx.x] = threadIdx.x < size ? boxes[threadIdx.x] : empty_box();
    if (threadIdx.x < kChunkWords) suppressed_[threadIdx.x] = 0;
    if (threadIdx.x == 0) kept_before = 0;
    const Prefix<uint32_t> undecided = whole_block().scan<uint32_t>(is_undecided);
    if (is_undecided) undecided_[undecided.before] = threadIdx.x;
    __syncthreads();

    // Test them against each other, and against earlier chunks' kept boxes as those become known.
    // Only the last chunk's are on the critical path.
    find_conflicts(list.rule, size);
    const bool is_needed = undecided.total <= kFewUndecided
                               ? test_few(list.rule, undecided.total, earlier)
                               : test_all(list.rule, earlier);
    if (__syncthreads_and(is_needed) == 0) return false;

    // Choose among those that are left.
    if (threadIdx.x < kLanes) choose(size, list.limit, earlier.sorted.keep_masks + earlier.words);
    __syncthreads();
    return true;
  }

  uint32_t kept[kChunkWords];
  uint32_t kept_before;  // By the earlier chunks.

 private:
  static constexpr int kFewUndecided = 64;

  __device__ void find_conflicts(const NmsRule& rule, int size) {
    const int candidate = threadIdx.x % kChunk;
    if (candidate / kLanes * kLanes >= size) return;
    const Box box = boxes_[candidate];
    for (int word = threadIdx.x / kChunk; word <= candidate / kLanes; word += kThreads / kChunk) {
      uint32_t found = 0;
#pragma unroll 4
      for (int bit = 0; bit < kLanes; ++bit)
        if (rule.conflict(Box(boxes_[word * kLanes + bit]), box)) found |= 1 << bit;
      conflicts_[word][candidate] = found;
    }
  }

  // A lane holds an earlier box, and tests each undecided candidate against it.
  __device__ bool test_few(const NmsRule& rule, int undecided, const EarlierChunks& earlier) {
    const auto test = [&](uint32_t mask, const Box& box) {
      if (lane_id() == 0) atomicAdd(&kept_before, __popc(mask));
      if ((mask >> lane_id() & 1) == 0) return;
      for (int i = 0; i < undecided; ++i)
        if (const int candidate = undecided_[i]; rule.conflict(box, Box(boxes_[candidate])))
          atomicOr(&suppressed_[candidate / kLanes], 1 << candidate % kLanes);
    };
    return earlier.for_each_word(threadIdx.x / kLanes, kThreads / kLanes, test);
  }

  // A warp holds half of the chunk, and tests it against the kept boxes of every eighth word.
  __device__ bool test_all(const NmsRule& rule, const EarlierChunks& earlier) {
    constexpr int kOwnWords = kChunkWords * kChunk / kThreads;
    const int warp = threadIdx.x / kLanes, first_own = warp / kChunkWords * kOwnWords;
    Box own[kOwnWords];
#pragma unroll
    for (int i = 0; i < kOwnWords; ++i) own[i] = boxes_[(first_own + i) * kLanes + lane_id()];

    uint32_t lost = 0, count = 0;
    const auto test = [&](uint32_t mask, const Box& held) {
      count += __popc(mask);
      for (; mask != 0; mask &= mask - 1) {
        const auto from = [&](float side) { return __shfl_sync(kAllLanes, side, __ffs(mask) - 1); };
        const Box box{from(held.left), from(held.top), from(held.right), from(held.bottom)};
#pragma unroll
        for (int i = 0; i < kOwnWords; ++i) {
          if (!rule.conflict(box, own[i])) continue;
          lost |= 1 << i;
          own[i].left = INFINITY;  // So that it costs no more divisions.
        }
      }
    };
    if (!earlier.for_each_word(warp % kChunkWords, kChunkWords, test)) return false;
#pragma unroll
    for (int i = 0; i < kOwnWords; ++i)
      if (const uint32_t bits = __ballot_sync(kAllLanes, (lost >> i & 1) != 0); lane_id() == 0)
        atomicOr(&suppressed_[first_own + i], bits);
    if (first_own == 0 && lane_id() == 0) atomicAdd(&kept_before, count);
    return true;
  }

  // For one warp. It posts no mask that reaches the limit, so no later chunk gets this far.
  __device__ void choose(int size, uint32_t limit, Flag* keep_masks) {
    uint32_t room = limit - kept_before, chosen[kChunkWords] = {};
#pragma unroll
    for (int word = 0; word < kChunkWords; ++word) {
      const int candidate = word * kLanes + lane_id();
      if (word * kLanes < size) {
        uint32_t lost = suppressed_[word] >> lane_id() & 1;
#pragma unroll
        for (int before = 0; before < word; ++before)
          lost |= conflicts_[before][candidate] & chosen[before];
        chosen[word] =
            keep_greedily(candidate < size && lost == 0, conflicts_[word][candidate], room);
        room -= __popc(chosen[word]);
        if (lane_id() == 0 && room > 0) keep_masks[word].post(chosen[word]);
      }
      if (lane_id() == 0) kept[word] = chosen[word];
    }
  }

  Box boxes_[kChunk];
  uint32_t conflicts_[kChunkWords][kChunk];  // Those of the chunk that conflict with a candidate.
  uint32_t suppressed_[kChunkWords];         // By a box of an earlier chunk.
  uint8_t undecided_[kChunk];
};

// A block for each chunk of each list.
__global__ void __launch_bounds__(kThreads, 2)
    nms_chain(Problem problem, ChainShape shape, Box* scratch, TicketCounter* tickets,
              int64_t* selected, Run run) {
  __shared__ Chunk chunk;
  __shared__ uint32_t length, kept_indices[kChunk];
  const uint32_t ticket = tickets->take(gridDim.x);
  const List list(problem, run, ticket / uint32_t(shape.chunks));
  if (!list.is_real()) return count_nothing_if_no_lists(problem, run, list);
  const SortedList sorted(shape, scratch, list.index);
  const uint32_t first = ticket % uint32_t(shape.chunks) * kChunk;
  const EarlierChunks earlier{sorted, sorted.list_ends[list.index], first / kLanes};

  // Leave if the list has reached its limit, or has no candidates for this chunk.
  if (threadIdx.x == 0) length = *sorted.length;
  if (__syncthreads_or(threadIdx.x == 0 && earlier.list_end.peek().stage() != 0) != 0) return;
  if (first > 0 && first >= length) return;

  // Decide the chunk.
  const int size = ::min(length - first, uint32_t{kChunk});
  const Survivor own = threadIdx.x < size ? sorted.survivors[first + threadIdx.x] : Survivor{};
  const bool is_undecided = threadIdx.x < size && !own.is_surely_kept();
  if (__syncthreads_or(is_undecided) == 0) {
    chunk.keep_all(size, earlier);
  } else if (!chunk.decide(list, size, is_undecided, earlier)) {
    return;
  }

  // Compact the kept boxes.
  uint32_t count = 0;
#pragma unroll
  for (int word = 0; word < kChunkWords; ++word) {
    const uint32_t mask = chunk.kept[word];
    if (word == threadIdx.x / kLanes && (mask >> lane_id() & 1) != 0)
      kept_indices[count + __popc(mask & lower_lanes())] = own.box_index();
    count += __popc(mask);
  }
  __syncthreads();

  // Learn how many rows the earlier lists take, and write the chunk's after them.
  const uint32_t kept = chunk.kept_before + count;
  const int64_t first_row = kept == list.limit || first + size == length
                                ? close_list(problem, run, list, kept, sorted.list_ends)
                                : await_first_row(list, sorted.list_ends);
  list.write_rows(kept_indices, count,
                  selected + (first_row + chunk.kept_before) * NmsPlan::kColumns);
}

}  // namespace

void launch_chain(const Problem& problem, const NmsBuffers& buffers, Recorder& recorder) {
  const int64_t lists = problem.plan.most_lists(), length = problem.plan.boxes.capacity();
  const MergeSortPlan<Entry> sort(lists, length, length, merge_sort_limits(recorder));
  const DeviceRef runs = recorder.scratch(sort.scratch_bytes());
  const DeviceRef prunings = recorder.zeroed_scratch(lists * sizeof(Pruning));
  launch_pruning(problem, buffers, {prunings, runs, sort.row_pitch()}, recorder);

  const ChainShape shape{lists, ceil_div(length, kChunk)};
  const DeviceRef sorted = recorder.scratch(shape.scratch_bytes());
  recorder.launch("nms_sort", nms_sort, sort.grid(), problem, sort, shape, buffers.boxes,
                  buffers.scores, buffers.score_threshold, prunings, runs,
                  recorder.zeroed_scratch(MergeSortSync::bytes(lists)), sorted, recorder.run());
  recorder.launch("nms_chain", nms_chain, {lists * shape.chunks, kThreads}, problem, shape, sorted,
                  recorder.zeroed_scratch(sizeof(TicketCounter)), buffers.selected, recorder.run());
}

}  // namespace winnow::nms
