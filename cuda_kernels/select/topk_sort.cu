// TopK for a large k: a radix selection cuts a long row down to a few more than k candidates, and a
// merge sort orders those, or a short row itself.
#include "cuda_kernels/select/topk_sort.cuh"

#include <algorithm>

#include "cuda_kernels/primitives/append.cuh"
#include "cuda_kernels/primitives/merge_sort.cuh"
#include "cuda_kernels/select/select_layout.h"

namespace winnow {
namespace {

// What the blocks of one row share in a radix selection. It lives in zeroed scratch, and the sort
// clears it.
template <typename Key>
struct Selection {
  RadixRange<Key> range;  // Narrowed by the last block of each pass, for the next pass to read.
  PhaseBarrier passes;
  uint32_t candidates;  // Raised by the blocks that gather them, for the sort to read.
};

// Four quads of 32-bit keys would spill registers.
template <typename Key>
constexpr int kRadixQuads = std::min(kBlockQuads<Key>, 3);

template <typename Key>
using RadixRow = TopKRow<Key, StoredRows<Key, kRadixQuads<Key>>>;

struct RadixGrid {
  uint32_t rows;
  uint32_t segments;         // The blocks that a row has in each pass.
  uint32_t most_candidates;  // The places that a row has for them.
};

template <typename Key>
__device__ void count_digits(const RadixRow<Key>& row, const RadixRange<Key>& range,
                             uint32_t segment, uint32_t segments, uint4* histogram) {
  range.clear(histogram);
  for (uint32_t at = segment; row.reader.has_tile(at); at += segments) {
    const auto tile = row.reader.tile(at);
    const uint32_t within = entries_within(tile, range.low, range.high());
    if (within == 0) continue;
#pragma unroll
    for (int i = 0; i < tile.kSize; ++i)
      if ((within >> i & 1) != 0) range.count(tile[i], histogram);
  }
  __syncthreads();
}

// Adds a segment's histogram to the row's, in whole sectors.
__device__ void add_histogram(const uint4* histogram, uint4* totals) {
  for (int bin = threadIdx.x; bin < 4 * blockDim.x; bin += blockDim.x)
    if (const uint32_t count = reinterpret_cast<const uint32_t*>(histogram)[bin]; count != 0)
      atomicAdd(reinterpret_cast<uint32_t*>(totals) + bin, count);
}

template <typename Key>
__device__ void gather_candidates(const RadixRow<Key>& row, EntryOf<Key> bound, uint32_t segment,
                                  uint32_t segments, uint32_t* count, EntryOf<Key>* candidates) {
  // A warp lines its candidates up on chip, so that it writes whole sectors.
  constexpr int kStaged = 2 * kLanes;
  __shared__ EntryOf<Key> of_warps[kMaxSelectThreads / kLanes][kStaged];
  EntryOf<Key>* staged = of_warps[threadIdx.x / kLanes];

  for (uint32_t at = segment; row.reader.has_tile(at); at += segments) {
    const auto tile = row.reader.tile(at);
    const uint32_t within = entries_within(tile, EntryOf<Key>{0}, bound);
    const Places places = reserve_places(count, __popc(within));
    for (uint32_t first = 0; first < places.count; first += kStaged) {
      uint32_t slot = places.before - first;
#pragma unroll
      for (int i = 0; i < tile.kSize; ++i) {
        if ((within >> i & 1) == 0) continue;
        if (slot < kStaged) staged[slot] = tile[i];
        ++slot;
      }
      __syncwarp();
      for (uint32_t i = lane_id(); i < kStaged && first + i < places.count; i += kLanes)
        candidates[places.first + first + i] = staged[i];
      __syncwarp();
    }
  }
}

// Leaves a row's k best, and up to `most_candidates` in all, in no order. The grid has blocks for
// every pass that the worst data could need. Those of the first spare pass gather, and the rest
// leave at once. `histograms`, in zeroed scratch, has one for each row of several segments.
template <typename Key>
__global__ void __launch_bounds__(kMaxSelectThreads, sizeof(Key) == sizeof(uint32_t) ? 2 : 1)
    topk_radix_select(TopKProblem<Key> problem, RadixGrid grid, const void* x,
                      TicketCounter* tickets, Selection<Key>* selections, uint4* histograms,
                      EntryOf<Key>* candidates, Run run) {
  __shared__ uint4 histogram[kMaxSelectThreads];
  const uint32_t ticket = tickets->take(gridDim.x), segment = ticket % grid.segments;
  const uint32_t row_index = ticket / grid.segments % grid.rows;
  const uint32_t pass = ticket / grid.segments / grid.rows;
  const RadixRow<Key> row(problem, run, {x}, row_index);
  if (!row.is_real) return;

  // Wait for the range that the pass before has left. Once it is narrow, gather all up to its end.
  Selection<Key>& selection = selections[row_index];
  const PhaseBarrier::Turn turn = selection.passes.enter(pass);
  if (turn == PhaseBarrier::Turn::kCancelled) return;
  RadixRange<Key> range = pass == 0 ? RadixRange<Key>{} : selection.range;
  if (turn == PhaseBarrier::Turn::kOpenAsLast)
    return gather_candidates(row, range.high(), segment, grid.segments, &selection.candidates,
                             candidates + int64_t{row_index} * grid.most_candidates);

  // Make a histogram of the range's next digit. The last block takes the sum of all the segments'.
  count_digits(row, range, segment, grid.segments, histogram);
  uint4 bins = histogram[threadIdx.x];
  if (grid.segments > 1) {
    uint4* totals = histograms + row_index * blockDim.x;
    add_histogram(histogram, totals);
    if (!selection.passes.is_last_to_arrive(grid.segments)) return;
    bins = totals[threadIdx.x];
    totals[threadIdx.x] = {};
  }

  // Narrow the range to the bin of the k-th entry.
  range.narrow(bins, row.k, problem.format);
  if (threadIdx.x == 0) selection.range = range;
  range.through <= grid.most_candidates ? selection.passes.open_as_last(pass + 1)
                                        : selection.passes.open(pass + 1);
}

// A row for MergeSort: its candidates, or else all its elements.
template <typename Key>
struct SortedRow {
  const TopKRow<Key>& row;
  const EntryOf<Key>* candidates;
  uint32_t candidate_count;
  TopKOutputs outputs;

  __device__ uint32_t places() const {
    return candidate_count > 0 ? candidate_count : row.is_real ? row.length : 0;
  }

  __device__ int load(uint32_t first, uint32_t end, EntryOf<Key>* to) const {
    for (uint32_t at = first + threadIdx.x; at < end; at += blockDim.x)
      to[at - first] = candidate_count > 0 ? candidates[at] : row.reader.entry(at);
    return end - first;
  }

  __device__ void store(uint32_t rank, EntryOf<Key> entry) const {
    if (rank < row.k) row.write(rank, entry, outputs);
  }

  __device__ void store_length(uint32_t /*length*/) const {}
};

// The pointers are the op's input, the radix selection's results, MergeSort's two pieces of
// scratch, and the op's outputs. A row's last block clears its Selection.
template <typename Key>
__global__ void __launch_bounds__(kMergeSortThreads, sizeof(Key) == sizeof(uint32_t) ? 2 : 1)
    topk_sort(TopKProblem<Key> problem, MergeSortPlan<EntryOf<Key>> plan, const void* x,
              Selection<Key>* selections, EntryOf<Key>* runs, MergeSortSync* sync, void* values,
              int64_t* indices, Run run) {
  const MergeSort<EntryOf<Key>> sort(plan, runs, sync);
  const TopKRow<Key> row(problem, run, {x}, sort.row());
  row.check_k(problem, run, {values, indices});
  Selection<Key>& selection = selections[sort.row()];
  const uint32_t candidates = selection.candidates;
  const bool is_last = sort.run(SortedRow<Key>{row, sort.input(), candidates, {values, indices}});
  if (is_last && threadIdx.x == 0) memset(&selection, 0, sizeof(selection));
}

// How many candidates a selection may leave in a row, in whole runs. More of them can spare it a
// pass. They cost no time while each run has a multiprocessor and one merge joins them all, and up
// to an eighth of the row, sorting them moves fewer bytes than that pass would.
int64_t most_candidates(int64_t rows, int64_t length, int64_t k, const Recorder& recorder) {
  const MergeSortLimits limits = merge_sort_limits(recorder);
  const int64_t idle_runs = std::min(limits.ways, recorder.device().multiprocessors / rows);
  return round_up(std::max(k + k / 4, std::min(idle_runs * limits.run_length, length / 8)),
                  limits.run_length);
}

}  // namespace

template <typename Key>
void launch_topk_sort(const TopKPlan& plan, const TopKProblem<Key>& problem,
                      const TopKBuffers& buffers, Recorder& recorder) {
  const int64_t rows = plan.outer.capacity() * plan.inner.capacity();
  const int64_t length = plan.length.capacity(), k = plan.k.capacity();
  const int64_t candidates = most_candidates(rows, length, k, recorder);
  const bool selects =
      length > 2 * candidates && length > recorder.tuning("topk_max_unselected_length");
  const MergeSortPlan<EntryOf<Key>> sort(rows, selects ? candidates : length, k,
                                         merge_sort_limits(recorder));
  const DeviceRef runs = recorder.scratch(sort.scratch_bytes());
  const DeviceRef selections = recorder.zeroed_scratch(rows * sizeof(Selection<Key>));

  if (selects) {
    const int threads = topk_threads(length, recorder);
    const int digit_bits = std::countr_zero(4u * threads);
    const int64_t passes = ceil_div(8 * problem.format.element_bytes, digit_bits) +
                           ceil_div(problem.format.index_bits, digit_bits) + 1;
    const int64_t segments = topk_segments(plan, threads * 4 * kRadixQuads<Key>, recorder);
    const DeviceRef histograms =
        recorder.zeroed_scratch(segments > 1 ? rows * threads * sizeof(uint4) : 0);
    recorder.launch("topk_radix_select", topk_radix_select<Key>,
                    {passes * rows * segments, threads}, problem,
                    RadixGrid{uint32_t(rows), uint32_t(segments), uint32_t(sort.row_pitch())},
                    buffers.x, recorder.zeroed_scratch(sizeof(TicketCounter)), selections,
                    histograms, runs, recorder.run());
  }
  recorder.launch("topk_sort", topk_sort<Key>, sort.grid(), problem, sort, buffers.x, selections,
                  runs, recorder.zeroed_scratch(MergeSortSync::bytes(rows)), buffers.values,
                  buffers.indices, recorder.run());
}

template void launch_topk_sort(const TopKPlan&, const TopKProblem<uint32_t>&, const TopKBuffers&,
                               Recorder&);
template void launch_topk_sort(const TopKPlan&, const TopKProblem<uint64_t>&, const TopKBuffers&,
                               Recorder&);

}  // namespace winnow
