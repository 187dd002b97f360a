// What every regime of NonMaxSuppression shares: a list's candidates, the conflicts among a few of
// them, and the list's rows of the output. NVRTC compiles this too.
#pragma once

#include "core/plans/nms.h"
#include "cuda_kernels/primitives/flag.cuh"
#include "cuda_kernels/run_state.cuh"
#include "cuda_kernels/select/select_entry.cuh"

namespace winnow::nms {

using Entry = uint64_t;

inline constexpr int kThreads = kMaxSelectThreads;

// Of floats, descending. As a constant it saves registers.
WINNOW_HOST_DEVICE constexpr OrderKey<uint32_t> score_order() {
  return {.is_float = ~0u, .offset = 0x7f800000, .ceiling = 0xff000001, .flip = ~0u};
}

inline __device__ bool is_empty(const Box& box) { return box.left > box.right; }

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
};

// The four numbers from `at` on.
template <typename Boxes>
__device__ float4 load_box(const Boxes& boxes, int64_t at) {
  return {boxes(at), boxes(at + 1), boxes(at + 2), boxes(at + 3)};
}

inline __device__ float4 load_box(const StoredBoxes& boxes, int64_t at) {
  if (reinterpret_cast<uint64_t>(boxes.numbers) % sizeof(float4) == 0)
    return __ldg(reinterpret_cast<const float4*>(boxes.numbers + at));
  return load_box([&](int64_t number) { return __ldg(boxes.numbers + number); }, at);
}

// The op's inputs, for the kernels that are not generated.
struct StoredInputs {
  StoredBoxes boxes;
  StoredScores scores;
  const float* score_threshold;  // If the op has one that only the device knows.

  __device__ float threshold(const NmsRule& rule) const {
    return score_threshold != nullptr ? *score_threshold : rule.score_threshold;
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
  __device__ Box box(const Boxes& boxes, uint32_t box_index) const {
    const float4 four = load_box(boxes, (first_box + box_index) * NmsPlan::kBoxNumbers);
    const float numbers[] = {four.x, four.y, four.z, four.w};
    return rule.decode(numbers);
  }

  // Writes the output's rows for `count` of the list's boxes. The whole block calls it.
  __device__ void write_rows(const uint32_t* box_indices, uint32_t count, int64_t* rows) const {
    for (int64_t at = threadIdx.x; at < int64_t{count} * NmsPlan::kColumns; at += kThreads) {
      const uint32_t column = at % NmsPlan::kColumns;
      rows[at] = column == 0   ? batch()
                 : column == 1 ? index % classes
                               : box_indices[at / NmsPlan::kColumns];
    }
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

  __device__ bool is_candidate(Entry entry) const { return floor <= entry && entry <= bound; }
};

// A list finds its first row by a look-back over `list_ends`. Of every kThreads lists, the last
// posts the rows up to its own end, and the others only their own rows. The whole block calls these
// two.

// The output row at which a list starts.
inline __device__ int64_t await_first_row(const List& list, const Flag* list_ends) {
  const int64_t other = int64_t{list.index / kThreads * kThreads + threadIdx.x} - 1;
  return whole_block().sum(other >= 0 && other < list.index ? list_ends[other].await().value() : 0);
}

// The same, for the one block that knows how many boxes the list keeps.
inline __device__ int64_t close_list(const Problem& problem, const Run& run, const List& list,
                                     uint32_t kept, Flag* list_ends) {
  const bool posts_total = list.index % kThreads == kThreads - 1;
  if (threadIdx.x == 0 && !posts_total) list_ends[list.index].post(kept);
  const int64_t first_row = await_first_row(list, list_ends);
  if (threadIdx.x == 0 && posts_total) list_ends[list.index].post(first_row + kept);
  if (threadIdx.x == 0 && list.index == list.lists - 1)
    run.set_count(problem.count, first_row + kept);
  return first_row;
}

// With no lists, none is closed. The whole block calls this before it leaves.
inline __device__ void count_nothing_if_no_lists(const Problem& problem, const Run& run,
                                                 const List& list) {
  if (list.lists == 0 && blockIdx.x == 0 && threadIdx.x == 0) run.set_count(problem.count, 0);
}

// Greedy suppression among a warp's 32 candidates, of which at most `room` are kept. `conflicts`
// marks the lanes that conflict with this one. Each round fixes at least the next lane, and real
// data takes only a few.
inline __device__ uint32_t keep_greedily(bool alive, uint32_t conflicts, uint32_t room) {
  conflicts &= lower_lanes();
  uint32_t kept = __ballot_sync(kAllLanes, alive);
  for (uint32_t before = 0; kept != before;) {
    before = kept;
    kept = __ballot_sync(kAllLanes, alive && (conflicts & before) == 0);
  }
  return kept & __ballot_sync(kAllLanes, __popc(kept & lower_lanes()) < room);
}

// The next 64 candidates in order of score, for a block. Eight neighbouring lanes share each, and
// divide its tests among them. It lies in shared memory.
class CandidateGroup {
 public:
  static constexpr int kSize = 2 * kLanes;
  static constexpr int kParts = kThreads / kSize;

  __device__ static int candidate() { return threadIdx.x / kParts; }
  __device__ static int part() { return threadIdx.x % kParts; }

  // The whole warp calls it.
  __device__ static bool holds_in_any_part(bool condition) {
    return uint8_t(__ballot_sync(kAllLanes, condition) >> (lane_id() - part())) != 0;
  }

  // Tests this thread's candidate against the better ones among the group's `boxes`, unless it is
  // suppressed already. The whole block calls it, and it ends with a barrier.
  __device__ void find_conflicts(const NmsRule& rule, const Box* boxes, const Box& box,
                                 bool is_alive) {
    uint32_t found = 0;
#pragma unroll 2
    for (int i = 0; i < kBitsPerPart && is_alive; ++i) {
      const int bit = (i + part()) % kBitsPerPart;  // Staggered, to use different banks.
      const int other = part() * kBitsPerPart + bit;
      if (other < candidate() && rule.conflict(Box(boxes[other]), box)) found |= 1 << bit;
    }
    conflicts_[candidate()][part()] = found;
    if (part() == 0) is_alive_[candidate()] = is_alive;
    __syncthreads();
  }

  __device__ bool is_alive(int of) const { return is_alive_[of]; }

  // A bit for each better candidate that conflicts with this one.
  __device__ uint64_t conflicts(int of) const {
    return *reinterpret_cast<const uint64_t*>(conflicts_[of]);
  }

  // How many of the candidates in `chosen` come before this thread's.
  __device__ static int count_before(uint64_t chosen) {
    return __popcll(chosen & ((uint64_t{1} << candidate()) - 1));
  }

 private:
  static constexpr int kBitsPerPart = 8;
  static_assert(kParts * kBitsPerPart == kSize);

  alignas(uint64_t) uint8_t conflicts_[kSize][kParts];
  bool is_alive_[kSize];
};

}  // namespace winnow::nms
