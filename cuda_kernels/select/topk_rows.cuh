// The two regimes of TopK that take one launch. Winnow's own kernels and the generated ones both
// call these, so they give the same bits. NVRTC compiles this too.
#pragma once

#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/run_state.cuh"
#include "cuda_kernels/select/select_block.cuh"

namespace winnow {

// The sizes are TopKPlan's.
template <typename Key>
struct TopKProblem {
  Dim outer;
  Dim length;
  Dim inner;
  Dim k;
  Dim requested;
  EntryFormat<Key> format;
  int64_t is_transposed = 0;  // If 1, the input is [outer, inner, length].
};

struct TopKOutputs {
  void* values;
  int64_t* indices;
};

// One row of the problem, at the sizes that this run turns out to have.
template <typename Key, typename Rows = StoredRows<Key>>
struct TopKRow {
  uint32_t length;
  uint32_t k;
  int64_t inner;
  int64_t rows;
  bool is_real;  // If not, it reads as empty and must not be written.
  int64_t column;
  int64_t first_output;
  const EntryFormat<Key>& format;
  typename Rows::Reader reader;

  __device__ TopKRow(const TopKProblem<Key>& problem, const Run& run, const Rows& x, int64_t row)
      : length(run.size(problem.length)),
        k(run.size(problem.k)),
        inner(run.size(problem.inner)),
        rows(run.size(problem.outer) * inner),
        is_real(row < rows && k > 0 && k <= length),
        column(inner > 1 ? row % inner : 0),
        first_output((row - column) * k + column),
        format(problem.format),
        reader(x.reader(problem.format,
                        problem.is_transposed ? row * length : (row - column) * length + column,
                        problem.is_transposed ? 1 : inner, is_real ? length : 0)) {}

  // Every thread of the kernel that writes the outputs calls this first.
  __device__ void check_k(const TopKProblem<Key>& problem, const Run& run,
                          TopKOutputs outputs) const {
    const int64_t requested = run.size(problem.requested);
    if (requested >= 0 && requested <= length) return;
    const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (thread == 0) run.fail(FaultKind::kTooManyRequested, 0, requested, length);
#pragma unroll 1
    for (int64_t at = thread; at < rows * k; at += int64_t{gridDim.x} * blockDim.x)
      store(at, 0, 0, outputs);
  }

  // Only a zero or a NaN is read again, since its key keeps neither sign nor payload.
  __device__ void write(uint32_t rank, EntryOf<Key> entry, TopKOutputs outputs) const {
    const Key key = key_of<Key>(entry);
    const Key bits =
        is_unique_key(format.order, key) ? element_with_key(format.order, key) : reader.bits(entry);
    store(first_output + rank * inner, bits, entry, outputs);
  }

  __device__ void store(int64_t at, Key bits, uint32_t index, TopKOutputs outputs) const {
    outputs.indices[at] = index;
    if (format.element_bytes == sizeof(Key) || sizeof(Key) == sizeof(uint64_t)) {
      static_cast<Key*>(outputs.values)[at] = bits;
    } else if (format.element_bytes == 2) {
      static_cast<uint16_t*>(outputs.values)[at] = bits >> 16;
    } else {
      static_cast<uint8_t*>(outputs.values)[at] = bits >> 24;
    }
  }
};

// `lanes` neighbouring threads hold a row, and take its best remaining entry k times.
template <typename Key, typename Rows>
__device__ void topk_in_warps(const TopKProblem<Key>& problem, const Rows& x, int lanes,
                              TopKOutputs outputs, const Run& run) {
  using Entry = EntryOf<Key>;
  const LineGroup group{lanes};
  const TopKRow<Key, Rows> row(problem, run, x,
                               int64_t{blockIdx.x} * group.per_block() + group.index());
  row.check_k(problem, run, outputs);

  // Load the row.
  const auto tile = row.reader.template whole<kKeysPerLane / 4>(group.rank(), lanes);
  Entry own[kKeysPerLane];
#pragma unroll
  for (int i = 0; i < kKeysPerLane; ++i)
    own[i] = (tile.present >> i & 1) != 0 ? tile[i] : kNoEntry<Entry>;

  // Take out the best k times. Lanes take turns to hold a result, and then all write at once.
  Entry held = 0;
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
      row.write(rank - turn + group.rank(), held, outputs);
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

// The k best of each of a row's segments, in order and padded with kNoEntry. Segments alternate
// every kFinalistInterleave entries, so that each writes whole sectors.
template <typename Key>
struct Finalists {
  using Entry = EntryOf<Key>;

  Entry* entries;
  uint32_t k;
  uint32_t segments;

  __device__ uint32_t padded_k() const {
    return (k + kFinalistInterleave - 1) / kFinalistInterleave * kFinalistInterleave;
  }

  __device__ Entry& at(uint32_t segment, uint32_t rank) const {
    return entries[(rank / kFinalistInterleave * segments + segment) * kFinalistInterleave +
                   rank % kFinalistInterleave];
  }

  __device__ void offer_to(BlockSelector<Key>& selector) const {
    // At least k entries are no worse than the worst of the segments' ceil(k / segments)-th.
    selector.clear();
    selector.bound_by_greatest(threadIdx.x < segments ? at(threadIdx.x, (k - 1) / segments) : 0);

    // A tile has entries of every segment, so once a whole tile fails the bound, so does the rest.
    static_assert(EntryTile<Entry>::kSize >= kFinalistInterleave);
    const uint32_t count = padded_k() * segments;
    for (uint32_t first = 0; first < count; first += EntryTile<Entry>::kSize * blockDim.x)
      if (!selector.offer(EntryTile<Entry>(entries, first, count))) break;
  }
};

// How blocks share rows. The first two are TopKLayout's.
template <typename Key>
struct RowSharing {
  uint32_t most_segments;
  int32_t queue_capacity;
  EntryOf<Key>* finalists;   // Each block writes its own, and the row's last reads them all.
  ArrivalCounter* arrivals;  // One for each row, in zeroed scratch.
};

// Several blocks may share a row's tiles. The last to finish then merges their results.
template <bool kIsGenerated = false, typename Key, typename Rows>
__device__ void topk_in_blocks(const TopKProblem<Key>& problem, const Rows& x,
                               const RowSharing<Key>& sharing, TopKOutputs outputs,
                               const Run& run) {
  using Entry = EntryOf<Key>;
  extern __shared__ uint4 histogram[];
  Entry* queue = reinterpret_cast<Entry*>(histogram + blockDim.x);

  const uint32_t most_segments = sharing.most_segments;
  const uint32_t row_index = blockIdx.x / most_segments, segment = blockIdx.x % most_segments;
  const TopKRow<Key, Rows> row(problem, run, x, row_index);
  row.check_k(problem, run, outputs);
  const uint32_t segments = ::min(most_segments, (row.length - 1) / row.reader.tile_length() + 1);
  if (!row.is_real || segment >= segments) return;

  // Stream this segment's tiles past a running bound.
  BlockSelector<Key> selector(problem.format, row.k, queue, sharing.queue_capacity, histogram);
  for (uint32_t tile = segment; row.reader.has_tile(tile); tile += segments)
    selector.offer(row.reader.tile(tile));
  const int found = selector.finish();

  // Publish the segment's best; the last block to do so selects again from all of them.
  if (segments > 1) {
    Finalists<Key> finalists{sharing.finalists, row.k, segments};
    finalists.entries += int64_t{row_index} * most_segments * finalists.padded_k();
    for (int rank = threadIdx.x; rank < finalists.padded_k(); rank += blockDim.x)
      finalists.at(segment, rank) = rank < found ? queue[rank] : kNoEntry<Entry>;
    if (!sharing.arrivals[row_index].block_is_last(segments)) return;
    finalists.offer_to(selector);
    selector.finish();
  }

  // Write the results. A generated kernel works out their place again, to have held fewer
  // registers.
  const auto out = kIsGenerated ? TopKRow<Key, Rows>(problem, run, x, row_index) : row;
  for (int rank = threadIdx.x; rank < out.k; rank += blockDim.x)
    out.write(rank, queue[rank], outputs);
}

}  // namespace winnow
