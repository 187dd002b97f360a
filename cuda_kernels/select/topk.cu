// Three regimes. Short rows stay in a warp's registers. Up to a k of 2,048, blocks stream a row
// past a running bound, in one launch. A larger k is a radix selection and a merge sort.
#include "cuda_kernels/select/topk.h"

#include <algorithm>
#include <array>

#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/layout.h"
#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/flag.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"
#include "cuda_kernels/select/select_layout.h"
#include "cuda_kernels/select/select_sort.cuh"
#include "cuda_kernels/select/topk_rows.cuh"

namespace winnow {
namespace {

template <typename Key>
__global__ void __launch_bounds__(kWarpRowThreads)
    topk_warp_rows(TopKProblem<Key> problem, int lanes, const void* x, void* values,
                   int64_t* indices, Run run) {
  topk_in_warps(problem, StoredRows<Key>{x}, lanes, values, indices, run);
}

template <typename Key>
__global__ void __launch_bounds__(kMaxSelectThreads, sizeof(Key) == sizeof(uint32_t) ? 2 : 1)
    topk_block_rows(TopKProblem<Key> problem, uint32_t most_segments, int capacity, const void* x,
                    EntryOf<Key>* finalists, ArrivalCounter* arrivals, void* values,
                    int64_t* indices, Run run) {
  topk_in_blocks(problem, StoredRows<Key>{x}, most_segments, capacity, finalists, arrivals, values,
                 indices, run);
}

// What the blocks of one row share in a radix selection. It lives in zeroed scratch, and the last
// merge clears it.
template <typename Key>
struct Progress {
  RadixRange<Key> range;  // Narrowed by the last block of each pass, which then releases `passes`.
  Flag passes;            // How many are done. That is also its stage, until the last.
  ArrivalCounter arrivals;  // Of the blocks that have added to the row's histogram in this pass.
  uint32_t candidates;      // Raised by the blocks that gather them, for the next kernel to read.

  // Returns once `pass` may start, or will never have to. The whole block calls it.
  __device__ Flag::Message await(uint32_t pass) const {
    if (pass == 0) return {};
    __shared__ Flag::Message seen;
    if (threadIdx.x == 0) seen = passes.acquire(pass);
    __syncthreads();
    return seen;
  }

  __device__ void clear() { memset(this, 0, sizeof(*this)); }
};

struct RadixGrid {
  uint32_t rows;
  uint32_t segments;
  uint32_t most_candidates;  // For each row.
};

template <typename Key>
__device__ void count_digits(const TopKRow<Key>& row, const RadixRange<Key>& range,
                             uint32_t segment, uint32_t segments, uint4* histogram) {
  range.clear(histogram);
  for (uint32_t at = segment; row.reader.has_tile(at); at += segments) {
    const BlockTile<Key> tile = row.reader.tile(at);
    const uint32_t within = entries_within(tile, range.low, range.high());
    if (within == 0) continue;
#pragma unroll
    for (int i = 0; i < tile.kSize; ++i)
      if ((within >> i & 1) != 0) range.count(tile[i], histogram);
  }
  __syncthreads();
}

template <typename Key>
__device__ void gather_candidates(const TopKRow<Key>& row, EntryOf<Key> bound, uint32_t segment,
                                  uint32_t segments, uint32_t* count, EntryOf<Key>* candidates) {
  for (uint32_t at = segment; row.reader.has_tile(at); at += segments) {
    const BlockTile<Key> tile = row.reader.tile(at);
    const uint32_t within = entries_within(tile, EntryOf<Key>{0}, bound);
    const auto [before, total] = LineGroup{kWarpSize}.scan_lanes<uint32_t>(__popc(within));
    if (total == 0) continue;
    uint32_t slot =
        before + __shfl_sync(kAllLanes, lane_id() == 0 ? atomicAdd(count, total) : 0, 0);
#pragma unroll
    for (int i = 0; i < tile.kSize; ++i)
      if ((within >> i & 1) != 0) candidates[slot++] = tile[i];
  }
}

// Leaves a row's k best, and up to `most_candidates` in all, in no order. The grid has blocks for
// every pass that the worst data could need. Those of the first spare pass gather, and the rest
// leave at once. `histograms` starts zeroed, and is null where a row has one segment.
template <typename Key>
__global__ void __launch_bounds__(kMaxSelectThreads, sizeof(Key) == sizeof(uint32_t) ? 2 : 1)
    topk_radix_select(TopKProblem<Key> problem, RadixGrid grid, const void* x,
                      TicketCounter* tickets, Progress<Key>* progress, uint4* histograms,
                      EntryOf<Key>* candidates, Run run) {
  __shared__ uint4 histogram[kMaxSelectThreads];
  const uint32_t ticket = tickets->take(gridDim.x), segment = ticket % grid.segments;
  const uint32_t row_index = ticket / grid.segments % grid.rows;
  const uint32_t pass = ticket / grid.segments / grid.rows;
  const TopKRow<Key> row(problem, run, {x}, row_index);
  if (!row.is_real) return;

  Progress<Key>& shared = progress[row_index];
  const Flag::Message done = shared.await(pass);
  if (done.value() != pass) return;
  RadixRange<Key> range = pass == 0 ? RadixRange<Key>{} : shared.range;
  if (done.stage() == Flag::kLastStage)
    return gather_candidates(row, range.high(), segment, grid.segments, &shared.candidates,
                             candidates + int64_t{row_index} * grid.most_candidates);

  count_digits(row, range, segment, grid.segments, histogram);
  uint4 bins = histogram[threadIdx.x];
  if (histograms != nullptr) {
    uint4& totals = histograms[row_index * blockDim.x + threadIdx.x];
    if (bins.x != 0) atomicAdd(&totals.x, bins.x);
    if (bins.y != 0) atomicAdd(&totals.y, bins.y);
    if (bins.z != 0) atomicAdd(&totals.z, bins.z);
    if (bins.w != 0) atomicAdd(&totals.w, bins.w);
    if (!shared.arrivals.block_is_last(grid.segments)) return;
    bins = totals;
    totals = {};
  }
  range.narrow(bins, row.k, problem.format);
  if (threadIdx.x != 0) return;
  shared.range = range;
  const bool is_narrow = range.through <= grid.most_candidates;
  shared.passes.release(pass + 1, is_narrow ? Flag::kLastStage : pass + 1);
}

// Sorts the candidates, or with none the row itself, into runs. `candidates` is laid out as `runs`.
template <typename Key>
__global__ void __launch_bounds__(kMaxSelectThreads)
    topk_sort_runs(TopKProblem<Key> problem, Runs runs, const void* x,
                   const Progress<Key>* progress, const EntryOf<Key>* candidates,
                   EntryOf<Key>* sorted, uint32_t* lengths, Run run) {
  extern __shared__ uint4 storage[];
  auto* entries = reinterpret_cast<EntryOf<Key>*>(storage);
  const uint32_t row_index = blockIdx.x / runs.per_row;
  const TopKRow<Key> row(problem, run, {x}, row_index);
  const int total = !row.is_real ? 0 : candidates ? progress[row_index].candidates : row.length;
  const int first = blockIdx.x % runs.per_row * runs.pitch;
  const int count = ::max(0, ::min(total - first, runs.pitch));
  const int64_t start = int64_t{blockIdx.x} * runs.pitch;
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    entries[i] = candidates ? candidates[start + i] : row.reader.entry(first + i);
  sort_in_block(entries, count);
  for (int i = threadIdx.x; i < count; i += blockDim.x) sorted[start + i] = entries[i];
  if (threadIdx.x == 0) lengths[blockIdx.x] = count;
}

// With no `merged`, this is the last merge, which writes the outputs and clears any `progress`.
template <typename Key>
__global__ void __launch_bounds__(RunMerge::kThreads, 4)
    topk_merge_runs(TopKProblem<Key> problem, RunMerge merge, const void* x,
                    const EntryOf<Key>* entries, const uint32_t* lengths, EntryOf<Key>* merged,
                    uint32_t* merged_lengths, Progress<Key>* progress, void* values,
                    int64_t* indices, Run run) {
  if (progress != nullptr && merge.leads_row()) progress[merge.row()].clear();
  const TopKRow<Key> row(problem, run, {x}, merge.row());
  if (merged == nullptr) row.check_k(problem, run, values, indices);
  merge.place(entries, lengths, merged_lengths, [&](int64_t to, uint32_t rank, EntryOf<Key> entry) {
    if (merged != nullptr) {
      merged[to * merge.to.pitch + rank] = entry;
    } else if (rank < row.k) {
      row.write(rank, entry, values, indices);
    }
  });
}

template <typename Key>
class Launcher {
 public:
  Launcher(const TopKPlan& plan, DeviceRef x, DeviceRef values, DeviceRef indices,
           Recorder& recorder)
      : plan_(plan),
        problem_{
            plan.outer,     plan.length,
            plan.inner,     plan.k,
            plan.requested, entry_format<Key>(plan.type, plan.largest, plan.length.capacity())},
        rows_(plan.outer.capacity() * plan.inner.capacity()),
        length_(plan.length.capacity()),
        k_(plan.k.capacity()),
        x_(x),
        values_(values),
        indices_(indices),
        recorder_(recorder) {}

  void launch() {
    const TopKLayout layout = topk_layout(plan_, {}, recorder_);
    if (layout.transposes) transpose();
    layout.regime == TopKLayout::Regime::kSort ? sort() : select_in_one_launch(layout);
  }

 private:
  using Entry = EntryOf<Key>;

  int64_t tuning(std::string_view name) const { return recorder_.tuning(name); }

  void transpose() {
    const StridedView view =
        permuted(dense_view({plan_.outer, plan_.length, plan_.inner}), std::array<int, 3>{0, 2, 1});
    x_ = copy_to_scratch(view, plan_.type, x_, recorder_);
    problem_.is_transposed = 1;
  }

  void select_in_one_launch(const TopKLayout& layout) {
    // The scratch also serves a generated kernel, whose shorter tiles may give more segments.
    const int64_t segments = topk_layout(plan_, {.computes_input = true}, recorder_).segments;
    const int64_t split_rows = segments > 1 ? rows_ : 0;
    const DeviceRef finalists = recorder_.scratch(split_rows * segments * k_ * sizeof(Entry));
    const DeviceRef arrivals = recorder_.zeroed_scratch(split_rows * sizeof(ArrivalCounter));
    const auto record = [&] {
      if (layout.regime == TopKLayout::Regime::kWarps)
        return recorder_.launch("topk_warp_rows", topk_warp_rows<Key>, layout.grid, problem_,
                                layout.lanes, x_, values_, indices_, recorder_.run());
      recorder_.launch(layout.segments > 1 ? "topk_split_rows" : "topk_block_rows",
                       topk_block_rows<Key>, layout.grid, problem_, layout.segments,
                       layout.queue_capacity, x_, finalists, arrivals, values_, indices_,
                       recorder_.run());
    };
    if (layout.transposes) return record();
    const DeviceRef tail = recorder_.zeroed_scratch(sizeof(ArrivalCounter));
    recorder_.fusable({plan_, plan_.type, {x_}, values_, {indices_, finalists, arrivals, tail}},
                      record);
  }

  struct Candidates {
    DeviceRef progress;
    DeviceRef entries;
  };

  Candidates radix_select(int64_t most_candidates) {
    const int threads = topk_threads(length_, recorder_);
    const int digit_bits = std::countr_zero(4u * threads);
    const int64_t passes = ceil_div(8 * problem_.format.element_bytes, digit_bits) +
                           ceil_div(problem_.format.index_bits, digit_bits) + 1;
    const int64_t segments = topk_segments(plan_, threads * BlockTile<Key>::kSize, recorder_);
    const Candidates candidates{recorder_.zeroed_scratch(rows_ * sizeof(Progress<Key>)),
                                recorder_.scratch(rows_ * most_candidates * sizeof(Entry))};
    const DeviceRef histograms =
        segments > 1 ? recorder_.zeroed_scratch(rows_ * threads * sizeof(uint4)) : DeviceRef{};
    recorder_.launch("topk_radix_select", topk_radix_select<Key>,
                     {passes * rows_ * segments, threads}, problem_,
                     RadixGrid{uint32_t(rows_), uint32_t(segments), uint32_t(most_candidates)}, x_,
                     recorder_.zeroed_scratch(sizeof(TicketCounter)), candidates.progress,
                     histograms, candidates.entries, recorder_.run());
    return candidates;
  }

  void sort() {
    const int32_t pitch = sorted_run_length(recorder_);
    const int64_t most_candidates = round_up(k_ + k_ / 4, pitch);
    const bool selects =
        length_ > 2 * most_candidates && length_ > tuning("topk_max_unselected_length");
    const Candidates candidates = selects ? radix_select(most_candidates) : Candidates{};

    Runs runs{int32_t(ceil_div(selects ? most_candidates : length_, pitch)), pitch};
    RunBuffers sorted = RunBuffers::make<Entry>(rows_, runs, recorder_);
    recorder_.launch(
        "topk_sort_runs", topk_sort_runs<Key>,
        {rows_ * runs.per_row, topk_threads(pitch / 2, recorder_), int(pitch * sizeof(Entry))},
        problem_, runs, x_, candidates.progress, candidates.entries, sorted.entries, sorted.lengths,
        recorder_.run());

    for (bool is_last = false; !is_last;) {
      const RunMerge merge(runs, merge_ways(runs.per_row, tuning("select_merge_ways")), k_);
      is_last = merge.to.per_row == 1;
      const RunBuffers merged =
          is_last ? RunBuffers{} : RunBuffers::make<Entry>(rows_, merge.to, recorder_);
      recorder_.launch("topk_merge_runs", topk_merge_runs<Key>, merge.grid(rows_), problem_, merge,
                       x_, sorted.entries, sorted.lengths, merged.entries, merged.lengths,
                       is_last ? candidates.progress : DeviceRef{}, is_last ? values_ : DeviceRef{},
                       is_last ? indices_ : DeviceRef{}, recorder_.run());
      runs = merge.to;
      sorted = merged;
    }
  }

  const TopKPlan& plan_;
  TopKProblem<Key> problem_;
  int64_t rows_, length_, k_;  // Capacities.
  DeviceRef x_, values_, indices_;
  Recorder& recorder_;
};

}  // namespace

void launch_topk(const TopKPlan& plan, DeviceRef x, DeviceRef values, DeviceRef indices,
                 Recorder& recorder) {
  if (dtype_size(plan.type) == sizeof(uint64_t)) {
    Launcher<uint64_t>(plan, x, values, indices, recorder).launch();
  } else {
    Launcher<uint32_t>(plan, x, values, indices, recorder).launch();
  }
}

}  // namespace winnow
