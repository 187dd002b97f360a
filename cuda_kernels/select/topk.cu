// Three regimes. Short rows stay in a warp's registers. Up to a k of 2,048, blocks stream a row
// past a running bound, in one launch. A larger k is a radix selection and a merge sort.
#include "cuda_kernels/select/topk.h"

#include <algorithm>
#include <array>

#include "cuda_kernels/layout/layout.h"
#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/flag.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"
#include "cuda_kernels/select/select_block.cuh"

namespace winnow {
namespace {

constexpr int kWarpRowThreads = 256;
constexpr int kQuadsPerLane = 2;
constexpr int kKeysPerLane = 4 * kQuadsPerLane;

template <typename Key>
struct Problem {
  TopKPlan plan;
  EntryFormat<Key> format;
  bool transposed = false;  // The input is [outer, inner, length].

  int64_t most_rows() const { return plan.outer.capacity() * plan.inner.capacity(); }
};

// One row of the problem, at the sizes that this run turns out to have.
template <typename Key>
struct Row {
  uint32_t length;
  uint32_t k;
  int64_t inner;
  int64_t rows;
  bool is_real;  // If not, it reads as empty and must not be written.
  int64_t column;
  int64_t first_output;
  int element_bytes;
  RowReader<Key> reader;

  __device__ Row(const Problem<Key>& problem, const Run& run, const void* x, int64_t row)
      : length(run.size(problem.plan.length)),
        k(run.size(problem.plan.k)),
        inner(run.size(problem.plan.inner)),
        rows(run.size(problem.plan.outer) * inner),
        is_real(row < rows && k > 0 && k <= length),
        column(inner > 1 ? row % inner : 0),
        first_output((row - column) * k + column),
        element_bytes(problem.format.element_bytes),
        reader(problem.format, x,
               problem.transposed ? row * length : (row - column) * length + column,
               problem.transposed ? 1 : inner, is_real ? length : 0) {}

  // Every thread of the kernel that writes the outputs calls this first.
  __device__ void check_k(const TopKPlan& plan, const Run& run, void* values,
                          int64_t* indices) const {
    const int64_t requested = run.size(plan.requested);
    if (requested >= 0 && requested <= length) return;
    const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (thread == 0) run.fail(FaultKind::kTooManyRequested, 0, requested, length);
#pragma unroll 1
    for (int64_t at = thread; at < rows * k; at += int64_t{gridDim.x} * blockDim.x)
      store(at, 0, 0, values, indices);
  }

  // The value comes from the input, since a key keeps neither a zero's sign nor a NaN's payload.
  __device__ void write(uint32_t rank, EntryOf<Key> entry, void* values, int64_t* indices) const {
    store(first_output + rank * inner, reader.bits(entry), entry, values, indices);
  }

  __device__ void store(int64_t at, Key bits, uint32_t index, void* values,
                        int64_t* indices) const {
    indices[at] = index;
    if (element_bytes == sizeof(Key) || sizeof(Key) == sizeof(uint64_t)) {
      static_cast<Key*>(values)[at] = bits;
    } else if (element_bytes == 2) {
      static_cast<uint16_t*>(values)[at] = bits >> 16;
    } else {
      static_cast<uint8_t*>(values)[at] = bits >> 24;
    }
  }
};

// `lanes` neighbouring threads hold a row, and take its best remaining entry k times.
template <typename Key>
__global__ void __launch_bounds__(kWarpRowThreads)
    topk_warp_rows(Problem<Key> problem, int lanes, const void* x, void* values, int64_t* indices,
                   Run run) {
  using Entry = EntryOf<Key>;
  const LineGroup group{lanes};
  const Row<Key> row(problem, run, x, int64_t{blockIdx.x} * group.per_block() + group.index());
  row.check_k(problem.plan, run, values, indices);

  const auto tile = row.reader.template whole<kQuadsPerLane>(group.rank(), lanes);
  Entry own[kKeysPerLane];
#pragma unroll
  for (int i = 0; i < kKeysPerLane; ++i)
    own[i] = (tile.present >> i & 1) != 0 ? tile[i] : kNoEntry<Entry>;

  Entry held = 0;  // Lanes take turns to hold a result, and then all write at once.
  for (uint32_t rank = 0; rank < row.k; ++rank) {
    Entry best = own[0];
#pragma unroll
    for (int i = 1; i < kKeysPerLane; ++i) best = lesser(best, own[i]);
    for (int distance = 1; distance < lanes; distance *= 2)
      best = lesser(best, from_lane_xor(best, distance));
#pragma unroll
    for (Entry& entry : own)
      if (uint32_t(entry) == uint32_t(best)) entry = kNoEntry<Entry>;

    const int turn = rank & (lanes - 1);
    if (turn == group.rank()) held = best;
    if ((turn == lanes - 1 || rank == row.k - 1) && group.rank() <= turn && row.is_real)
      row.write(rank - turn + group.rank(), held, values, indices);
  }
}

// Entries that other blocks have left in global memory.
template <typename Entry>
struct EntryTile {
  static constexpr int kSize = 4;

  Entry entries[kSize];
  uint32_t present = ~0u;

  __device__ EntryTile(const Entry* all, uint32_t first, uint32_t count) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      const uint32_t at = first + i * blockDim.x + threadIdx.x;
      entries[i] = at < count ? all[at] : kNoEntry<Entry>;
    }
  }

  __device__ Entry operator[](int i) const { return entries[i]; }
};

// `finalists` is [k, segments]: each segment's best, in order. A tile has an entry of every
// segment, so once a whole tile fails the bound, so does all that follows.
template <typename Key>
__device__ void offer_finalists(const EntryOf<Key>* finalists, uint32_t k, uint32_t segments,
                                BlockSelector<Key>& selector) {
  using Entry = EntryOf<Key>;
  selector.clear();
  selector.bound_by_greatest(
      threadIdx.x < segments ? finalists[(k - 1) / segments * segments + threadIdx.x] : 0);
  for (uint32_t first = 0; first < k * segments; first += EntryTile<Entry>::kSize * blockDim.x)
    if (!selector.offer(EntryTile<Entry>(finalists, first, k * segments))) break;
}

// Up to `most_segments` blocks share a row's tiles. The last to finish merges their results.
template <typename Key>
__global__ void __launch_bounds__(kMaxSelectThreads, sizeof(Key) == sizeof(uint32_t) ? 2 : 1)
    topk_block_rows(Problem<Key> problem, uint32_t most_segments, int capacity, const void* x,
                    EntryOf<Key>* finalists, ArrivalCounter* arrivals, void* values,
                    int64_t* indices, Run run) {
  using Entry = EntryOf<Key>;
  extern __shared__ uint4 histogram[];
  Entry* queue = reinterpret_cast<Entry*>(histogram + blockDim.x);

  const uint32_t row_index = blockIdx.x / most_segments, segment = blockIdx.x % most_segments;
  const Row<Key> row(problem, run, x, row_index);
  row.check_k(problem.plan, run, values, indices);
  const uint32_t segments = ::min(most_segments, (row.length - 1) / row.reader.tile_length() + 1);
  if (!row.is_real || segment >= segments) return;

  BlockSelector<Key> selector(problem.format, row.k, queue, capacity, histogram);
  for (uint32_t tile = segment; row.reader.has_tile(tile); tile += segments)
    selector.offer(row.reader.tile(tile));
  const int found = selector.finish();

  if (segments > 1) {
    finalists += int64_t{row_index} * most_segments * row.k;
    for (int rank = threadIdx.x; rank < row.k; rank += blockDim.x)
      finalists[rank * segments + segment] = rank < found ? queue[rank] : kNoEntry<Entry>;
    if (!arrivals[row_index].block_is_last(segments)) return;
    offer_finalists(finalists, row.k, segments, selector);
    selector.finish();
  }
  for (int rank = threadIdx.x; rank < row.k; rank += blockDim.x)
    row.write(rank, queue[rank], values, indices);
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
__device__ void count_digits(const Row<Key>& row, const RadixRange<Key>& range, uint32_t segment,
                             uint32_t segments, uint4* histogram) {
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
__device__ void gather_candidates(const Row<Key>& row, EntryOf<Key> bound, uint32_t segment,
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
    topk_radix_select(Problem<Key> problem, RadixGrid grid, const void* x, TicketCounter* tickets,
                      Progress<Key>* progress, uint4* histograms, EntryOf<Key>* candidates,
                      Run run) {
  __shared__ uint4 histogram[kMaxSelectThreads];
  const uint32_t ticket = tickets->take(gridDim.x), segment = ticket % grid.segments;
  const uint32_t row_index = ticket / grid.segments % grid.rows;
  const uint32_t pass = ticket / grid.segments / grid.rows;
  const Row<Key> row(problem, run, x, row_index);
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
    topk_sort_runs(Problem<Key> problem, Runs runs, const void* x, const Progress<Key>* progress,
                   const EntryOf<Key>* candidates, EntryOf<Key>* sorted, uint32_t* lengths,
                   Run run) {
  extern __shared__ uint4 storage[];
  auto* entries = reinterpret_cast<EntryOf<Key>*>(storage);
  const uint32_t row_index = blockIdx.x / runs.per_row;
  const Row<Key> row(problem, run, x, row_index);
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
    topk_merge_runs(Problem<Key> problem, RunMerge merge, const void* x,
                    const EntryOf<Key>* entries, const uint32_t* lengths, EntryOf<Key>* merged,
                    uint32_t* merged_lengths, Progress<Key>* progress, void* values,
                    int64_t* indices, Run run) {
  if (progress != nullptr && merge.leads_row()) progress[merge.row()].clear();
  const Row<Key> row(problem, run, x, merge.row());
  if (merged == nullptr) row.check_k(problem.plan, run, values, indices);
  merge.place(entries, lengths, merged_lengths, [&](int64_t to, uint32_t rank, EntryOf<Key> entry) {
    if (merged != nullptr) {
      merged[to * merge.to.pitch + rank] = entry;
    } else if (rank < row.k) {
      row.write(rank, entry, values, indices);
    }
  });
}

int power_of_two_from(int64_t least) {
  return std::bit_ceil(uint64_t(std::max<int64_t>(least, 1)));
}

template <typename Key>
class Launcher {
 public:
  Launcher(const TopKPlan& plan, DeviceRef x, DeviceRef values, DeviceRef indices,
           Recorder& recorder)
      : problem_{plan, {plan.type, plan.largest, plan.length.capacity()}},
        rows_(problem_.most_rows()),
        length_(plan.length.capacity()),
        k_(plan.k.capacity()),
        x_(x),
        values_(values),
        indices_(indices),
        recorder_(recorder) {}

  void launch() {
    const bool fits_warp = length_ <= kWarpSize * kKeysPerLane && k_ <= tuning("topk_max_warp_k");
    // With up to four lanes for each, a warp's columns already fill the sectors that it reads.
    if (!fits_warp || length_ > 4 * kKeysPerLane) transpose_if_large();
    if (fits_warp) return warp_rows();
    if (k_ <= std::min(tuning("topk_max_block_k"), most_queued() / 2)) return block_rows();
    sort();
  }

 private:
  using Entry = EntryOf<Key>;
  static constexpr int kKeysPerThread = BlockTile<Key>::kSize;

  int64_t tuning(std::string_view name) const { return recorder_.tuning(name); }

  // The most threads that a block may have, or fewer if only `wanted` have work.
  int threads_for(int64_t wanted) const {
    const int64_t most = std::min<int64_t>(tuning("topk_block_threads"), kMaxSelectThreads);
    return power_of_two_from(std::max<int64_t>(kWarpSize, std::min(wanted, most)));
  }

  int64_t most_queued() const {
    constexpr int kOtherSharedBytes = 16 << 10;
    return (recorder_.device().max_shared_bytes - kOtherSharedBytes) / sizeof(Entry);
  }

  // How many blocks share a row.
  int64_t segments_for(int threads) const {
    const int64_t tiles = ceil_div(length_, threads * kKeysPerThread);
    return std::clamp<int64_t>(tuning("topk_busy_blocks") / rows_, 1, tiles);
  }

  void transpose_if_large() {
    const TopKPlan& plan = problem_.plan;
    if (!plan.inner.is_known() || plan.inner == 1 ||
        rows_ * length_ < tuning("topk_min_transposed_elements"))
      return;
    const StridedView view =
        permuted(dense_view({plan.outer, plan.length, plan.inner}), std::array<int, 3>{0, 2, 1});
    x_ = copy_to_scratch(view, plan.type, x_, recorder_);
    problem_.transposed = true;
  }

  void warp_rows() {
    const int lanes = power_of_two_from(ceil_div(length_, kKeysPerLane));
    recorder_.launch("topk_warp_rows", topk_warp_rows<Key>,
                     {ceil_div(rows_, kWarpRowThreads / lanes), kWarpRowThreads}, problem_, lanes,
                     x_, values_, indices_, recorder_.run());
  }

  void block_rows() {
    // A few rows are done soonest by many threads, and many rows by few barriers.
    const bool is_few = rows_ < tuning("topk_busy_blocks");
    const int threads = threads_for(ceil_div(length_, is_few ? 4 : kKeysPerThread));
    const int64_t segments = std::min<int64_t>(segments_for(threads), threads);
    const int64_t capacity =
        std::min({length_, std::max<int64_t>(8 * threads, 4 * k_), most_queued()});
    const int shared_bytes = threads * sizeof(uint4) + capacity * sizeof(Entry);
    DeviceRef finalists, arrivals;
    if (segments > 1) {
      finalists = recorder_.scratch(rows_ * segments * k_ * sizeof(Entry));
      arrivals = recorder_.zeroed_scratch(rows_ * sizeof(ArrivalCounter));
    }
    recorder_.launch(segments > 1 ? "topk_split_rows" : "topk_block_rows", topk_block_rows<Key>,
                     {rows_ * segments, threads, shared_bytes}, problem_, segments, capacity, x_,
                     finalists, arrivals, values_, indices_, recorder_.run());
  }

  struct Candidates {
    DeviceRef progress;
    DeviceRef entries;
  };

  Candidates radix_select(int64_t most_candidates) {
    const int threads = threads_for(length_);
    const int digit_bits = std::countr_zero(4u * threads);
    const int64_t passes = ceil_div(8 * problem_.format.element_bytes, digit_bits) +
                           ceil_div(problem_.format.index_bits, digit_bits) + 1;
    const int64_t segments = segments_for(threads);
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
    recorder_.launch("topk_sort_runs", topk_sort_runs<Key>,
                     {rows_ * runs.per_row, threads_for(pitch / 2), int(pitch * sizeof(Entry))},
                     problem_, runs, x_, candidates.progress, candidates.entries, sorted.entries,
                     sorted.lengths, recorder_.run());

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

  Problem<Key> problem_;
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
