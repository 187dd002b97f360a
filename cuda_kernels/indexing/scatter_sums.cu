// An ordered scatter-add of narrow rows, as for degrees and weighted histograms, in two launches
// and with no sort. Each block keeps a share of the data in shared memory, and each of its warps
// owns a share of that. Two stable multisplits bring an update, with its value, to its warp, so
// global memory is only ever read and written in sequence.
#include <optional>

#include "core/dispatch.h"
#include "cuda_kernels/indexing/scatter_partition.cuh"

namespace winnow::indexing {
namespace {

using SummedTypes = Types<float, Half, BFloat16>;

constexpr int kWarpBits = 4;
static_assert(kWarpSize << kWarpBits == kBucketThreads);
using WarpSplit = Multisplit<kWarpBits>;

// No less than sum_buckets declares.
constexpr int kStaticSharedBytes = 46 << 10;

// The data's elements are dealt to the buckets in turn, a line at a time, so that updates which
// crowd into one part of the data still spread. A slot is an element's place in its bucket.
struct Deal {
  Dim elements;
  Divisor<uint32_t> buckets;
  uint32_t line_bits;
  int64_t slots;  // Of each bucket.

  Deal(const Dim& count, int64_t bucket_count) : elements(count), buckets(bucket_count) {
    constexpr int kMostLineBits = 5, kLeastLinesPerBucket = 8;
    const int64_t longest_line = count.capacity() / bucket_count / kLeastLinesPerBucket;
    line_bits = std::clamp(bits_for(longest_line) - 1, 0, +kMostLineBits);
    slots = ceil_div(count.capacity(), bucket_count << line_bits) << line_bits;
  }

  __device__ uint32_t bucket(uint32_t element) const {
    return buckets.remainder(element >> line_bits);
  }
  __device__ uint32_t slot(uint32_t element) const {
    return buckets.quotient(element >> line_bits) << line_bits | in_line(element);
  }
  __device__ uint32_t element(uint32_t bucket, uint32_t slot) const {
    return ((slot >> line_bits) * buckets.divisor + bucket) << line_bits | in_line(slot);
  }
  __device__ uint32_t in_line(uint32_t at) const { return at & ((1u << line_bits) - 1); }
};

// The update of one element, as a word of the partition.
struct alignas(uint64_t) Addend {
  uint32_t bits;
  uint32_t slot;
};

template <typename T>
using BitsOf = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;

template <typename Bits>
__global__ void __launch_bounds__(kBucketThreads, 2)
    partition_addends(Run run, RowLocator<uint32_t> locator, Radix<uint32_t> row_elements,
                      Deal deal, Partition partition, const void* indices,
                      const Bits* __restrict__ updates, uint64_t* words, uint16_t* starts) {
  const uint32_t count = run.size(partition.updates), width = run.size(row_elements.size);
  if (count == 0) return locator.check_indices(run, indices);
  partition.write_tile<uint32_t>(run, words, starts, [&](auto& numbers, auto& own, auto& buckets) {
    // Find each addend's row.
    uint32_t items[kWordsPerThread], columns[kWordsPerThread], rows[kWordsPerThread];
    row_elements.divide(run, numbers, items, columns);
    locate_for_tile(run, locator, indices, items, rows);

    // Pair it with its slot. Its value is not needed, and so can load, until the tile is ranked.
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i) {
      const bool is_kept = rows[i] != kNowhere<uint32_t>;
      const uint32_t element = rows[i] * width + columns[i];
      const uint32_t value = is_kept ? __ldg(updates + numbers[i]) : 0;
      own[i] = bits_as<uint64_t>(Addend{value, deal.slot(element)});
      buckets[i] = is_kept ? deal.bucket(element) : kNoBucket;
    }
  });
}

// Fibonacci hashing, so that no stride in the slots leaves warps idle.
__device__ uint32_t warp_of(uint64_t word) {
  constexpr uint32_t kGoldenRatio = 0x9e3779b9;
  return word == kNoWord ? WarpSplit::kLastDigit
                         : bits_as<Addend>(word).slot * kGoldenRatio >> (32 - kWarpBits);
}

// For one warp: applies the addends in [begin, end) of `list`, in order, 32 at a time. A lane goes
// through all 32 and adds those for its own slot, so lanes that share a slot store the same sum,
// and the time does not depend on how many do. Addends outside the range have other warps' slots.
template <typename T>
__device__ void add_in_order(const uint64_t* list, uint32_t begin, uint32_t end, T* sums) {
  struct alignas(kVectorBytes) Pair {
    Addend addends[2];
  };
#pragma unroll 1
  for (uint32_t first = begin & ~1u; first < end; first += kWarpSize) {
    const uint32_t place = first + lane_id(), slot = bits_as<Addend>(list[place]).slot;
    const bool is_own = place >= begin && place < end;
    T sum = is_own ? sums[slot] : T{};
#pragma unroll
    for (int i = 0; i < kWarpSize / 2; ++i) {
      const auto pair = bits_as<Pair>(reinterpret_cast<const uint4*>(list + first)[i]);
#pragma unroll
      for (const Addend addend : pair.addends) {
        const T added = T(float(sum) + float(bits_as<T>(BitsOf<T>(addend.bits))));
        sum = addend.slot == slot ? added : sum;
      }
    }
    __syncwarp();
    if (is_own) sums[slot] = with_canonical_nan(sum);
    __syncwarp();
  }
}

// `data` may be `output`.
template <typename T>
__global__ void __launch_bounds__(kBucketThreads)
    sum_buckets(Run run, Deal deal, Partition partition, const uint64_t* words,
                const uint16_t* starts, const T* data, T* output) {
  extern __shared__ uint4 dynamic_shared[];
  T* const sums = reinterpret_cast<T*>(dynamic_shared);  // Only warp_of a slot updates it.
  __shared__ alignas(kVectorBytes) uint64_t list[kTileWords + kWarpSize];  // A batch, by warp.
  __shared__ uint32_t list_starts[WarpSplit::kLastDigit + 1];  // Thread `w` writes warp `w`'s.
  __shared__ WarpSplit split;

  // Load the bucket's share of the data.
  const uint32_t elements = run.size(deal.elements), slots = deal.slots;
  for (uint32_t first = threadIdx.x; first < slots; first += kTileWords) {
    T values[kWordsPerThread] = {};
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i)
      if (const uint32_t at = deal.element(blockIdx.x, first + i * kBucketThreads); at < elements)
        values[i] = data[at];
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i)
      if (first + i * kBucketThreads < slots) sums[first + i * kBucketThreads] = values[i];
  }
  if (threadIdx.x < kWarpSize) list[kTileWords + threadIdx.x] = kNoWord;

  partition.for_each_batch(run, words, starts, [&](const TileWords& batch, uint32_t count) {
    // Group the batch by warp.
    uint32_t warps[kWordsPerThread];
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i) warps[i] = warp_of(batch[i]);
    const uint32_t start = split.group(batch, warps, list);
    if (threadIdx.x <= WarpSplit::kLastDigit) list_starts[threadIdx.x] = start;
    __syncthreads();

    // Each warp adds its part.
    const uint32_t warp = threadIdx.x / kWarpSize;
    add_in_order(list, list_starts[warp],
                 warp < WarpSplit::kLastDigit ? list_starts[warp + 1] : count, sums);
  });

  // Store the sums.
  __syncthreads();
  for (uint32_t slot = threadIdx.x; slot < slots; slot += kBucketThreads)
    if (const uint32_t at = deal.element(blockIdx.x, slot); at < elements) output[at] = sums[slot];
}

// Among the usual number of buckets, or more where their shares would not fit on chip.
std::optional<Deal> deal_out(const IndexPlan& plan, const Recorder& recorder) {
  const Dim elements = plan.data_rows * plan.row_elements;
  const int64_t room = std::min<int64_t>(recorder.tuning("scatter_max_summed_bytes"),
                                         recorder.device().max_shared_bytes - kStaticSharedBytes);
  // The blocks also copy the data, so a few updates to much data still get many.
  constexpr int64_t kCopiesPerAddend = 8;
  const int64_t work = std::max(plan.items.capacity() * plan.row_elements.capacity(),
                                elements.capacity() / kCopiesPerAddend);
  for (int64_t buckets = Partition::usual_buckets(work, recorder); buckets <= kMaxBuckets;
       ++buckets)
    if (const Deal deal(elements, buckets); deal.slots * dtype_size(plan.type) <= room) return deal;
  return std::nullopt;
}

}  // namespace

bool suits_sums(const ScatterPlan& plan, const ScatterBuffers& buffers, const Recorder& recorder) {
  // It visits every row, which an update in place should not where few rows change.
  constexpr int64_t kMostRowsPerUpdate = 16;
  const IndexPlan& rows = plan.rows;
  return plan.reduction == ScatterReduction::kAdd && is_one_of(SummedTypes{}, rows.type) &&
         rows.row_elements.capacity() * dtype_size(rows.type) <= kVectorBytes &&
         (rows.row_elements.is_known() || (rows.items.is_known() && rows.data_rows.is_known())) &&
         RowLayout(rows, dtype_size(rows.type), recorder).narrow &&
         (!buffers.in_place() ||
          rows.data_rows.capacity() <= kMostRowsPerUpdate * rows.items.capacity()) &&
         deal_out(rows, recorder).has_value();
}

void scatter_by_sums(const IndexPlan& plan, const ScatterBuffers& buffers, Recorder& recorder) {
  const Deal deal = deal_out(plan, recorder).value();
  const Partition partition{plan.items * plan.row_elements, deal.buckets.divisor};
  const DeviceRef words = recorder.scratch(partition.words_bytes());
  const DeviceRef starts = recorder.scratch(partition.starts_bytes());
  dispatch(SummedTypes{}, plan.type, [&]<typename T>() {
    recorder.launch("scatter_partition_addends", partition_addends<BitsOf<T>>,
                    {partition.most_tiles(), kBucketThreads, kPartitionSharedBytes}, recorder.run(),
                    RowLocator<uint32_t>(plan, buffers.all_or_nothing),
                    Radix<uint32_t>(plan.row_elements), deal, partition, buffers.indices,
                    buffers.updates, words, starts);
    recorder.launch("scatter_sums", sum_buckets<T>,
                    {partition.buckets, kBucketThreads, static_cast<int>(deal.slots * sizeof(T))},
                    recorder.run(), deal, partition, words, starts, buffers.data, buffers.output);
  });
}

}  // namespace winnow::indexing
