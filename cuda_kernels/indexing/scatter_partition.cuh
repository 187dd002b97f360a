// A stable partition of a scatter's updates into buckets, with no pass to count them first. One
// launch groups each tile of updates by bucket, where it lies. In the next, a block takes its
// bucket's piece of every tile in turn, and so meets its updates in their original order.
#pragma once

#include <cub/block/block_radix_rank.cuh>

#include "cuda_kernels/indexing/scatter_regimes.cuh"
#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow::indexing {

inline constexpr int kBucketThreads = 512;
inline constexpr int kWordsPerThread = 8;
inline constexpr int kTileWords = kBucketThreads * kWordsPerThread;

// An update travels as one word, whose meaning is up to the two kernels.
using TileWords = uint64_t[kWordsPerThread];
inline constexpr uint64_t kNoWord = ~uint64_t{0};

// Where a thread's word `i` lies in a tile: by warp, then by `i`, then by lane.
__device__ inline uint32_t place_in_tile(int i) {
  return (threadIdx.x - lane_id()) * kWordsPerThread + i * kWarpSize + lane_id();
}

// The rows of a thread's updates, a few at a time. All at once would leave a multiprocessor
// registers for only one block, which could not load while it ranks.
template <typename Index>
__device__ void locate_for_tile(Run run, const RowLocator<Index>& locator, const void* indices,
                                const Index (&items)[kWordsPerThread],
                                Index (&rows)[kWordsPerThread]) {
#pragma unroll
  for (int first = 0; first < kWordsPerThread; first += kItemsPerThread) {
    Index some_items[kItemsPerThread], some_rows[kItemsPerThread];
#pragma unroll
    for (int i = 0; i < kItemsPerThread; ++i) some_items[i] = items[first + i];
    locator.locate(run, indices, some_items, some_rows);
#pragma unroll
    for (int i = 0; i < kItemsPerThread; ++i) rows[first + i] = some_rows[i];
  }
}

// A multisplit: one stable pass of a radix sort, over a tile. It lives in shared memory.
template <int kDigitBits>
class Multisplit {
 public:
  static constexpr uint32_t kLastDigit = (1 << kDigitBits) - 1;

  // Leaves the words in `grouped` by digit, and gives thread `d` the start of digit `d`. The whole
  // block calls it, and needs a barrier before it reads them.
  __device__ uint32_t group(const TileWords& words, uint32_t (&digits)[kWordsPerThread],
                            uint64_t* grouped) {
    int places[kWordsPerThread], start[1] = {};
    Ranker(storage_).RankKeys(digits, places, OwnDigit{}, start);
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i) grouped[places[i]] = words[i];
    return start[0];
  }

 private:
  using Ranker = cub::BlockRadixRankMatch<kBucketThreads, kDigitBits, /*IS_DESCENDING=*/false>;

  struct OwnDigit {
    __device__ uint32_t Digit(uint32_t digit) const { return digit; }
  };

  typename Ranker::TempStorage storage_;
};

using BucketSplit = Multisplit<8>;
inline constexpr uint32_t kNoBucket = BucketSplit::kLastDigit;
inline constexpr int kMaxBuckets = kNoBucket;

// The shared memory that write_tile takes as dynamic.
inline constexpr int kPartitionSharedBytes = kTileWords * sizeof(uint64_t);

// The partition lies in two buffers of scratch, which only the first launch writes: `words`, with
// kTileWords for each tile, and `starts`, with each bucket's start in a tile and then their end.
struct Partition {
  Dim updates;
  int64_t buckets;

  int64_t most_tiles() const { return ceil_div(updates.capacity(), kTileWords); }
  int64_t words_bytes() const { return most_tiles() * kTileWords * sizeof(uint64_t); }
  int64_t starts_bytes() const { return most_tiles() * (buckets + 1) * sizeof(uint16_t); }

  // Enough that each block has little to do, but no more than run at once.
  static int64_t usual_buckets(int64_t updates, const Recorder& recorder) {
    constexpr int64_t kUpdatesPerBucket = 1024;
    return std::min<int64_t>(ceil_div(updates, kUpdatesPerBucket),
                             std::min(recorder.device().multiprocessors, +kMaxBuckets));
  }

  // For the first launch, which has a block for each tile. `describe(numbers, words, buckets)` is
  // given the numbers of a thread's updates, some of which may be past the end. It drops an update
  // by giving it kNoBucket.
  template <typename Index, typename Describe>
  __device__ void write_tile(Run run, uint64_t* words, uint16_t* starts, Describe describe) const {
    extern __shared__ uint64_t grouped[];
    __shared__ BucketSplit split;
    const uint32_t tile = blockIdx.x;
    if (tile >= tiles(run)) return;

    // Make each update's word, and find its bucket.
    Index numbers[kWordsPerThread];
    TileWords own;
    uint32_t digits[kWordsPerThread];
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i)
      numbers[i] = Index{tile} * kTileWords + place_in_tile(i);
    describe(numbers, own, digits);

    // Group them on chip, so that they leave in whole sectors.
    const uint32_t start = split.group(own, digits, grouped);
    if (threadIdx.x <= buckets) starts[first_start(tile) + threadIdx.x] = start;
    __syncthreads();
    uint64_t* const to = words + int64_t{tile} * kTileWords + threadIdx.x;
#pragma unroll
    for (int at = 0; at < kTileWords; at += kBucketThreads) to[at] = grouped[threadIdx.x + at];
  }

  // For the second launch, which has a block for each bucket. The whole block calls
  // `visit(words, count)` for each kTileWords of its bucket, with kNoWord from place `count` on.
  template <typename Visit>
  __device__ void for_each_batch(Run run, const uint64_t* __restrict__ words,
                                 const uint16_t* __restrict__ starts, Visit visit) const {
    __shared__ Pieces pieces;
    const uint32_t all_tiles = tiles(run);
    for (uint32_t first_tile = 0; first_tile < all_tiles; first_tile += kBucketThreads) {
      // Each thread finds the bucket's piece of one tile, and a scan lays those end to end.
      const uint32_t tile = first_tile + threadIdx.x;
      const uint16_t* bounds = starts + first_start(tile) + blockIdx.x;
      const uint32_t begin = tile < all_tiles ? bounds[0] : 0;
      const uint32_t length = tile < all_tiles ? bounds[1] - begin : 0;
      const auto [before, count] = LineGroup{kBucketThreads}.scan(length);
      pieces.ends[threadIdx.x] = before + length;
      pieces.origins[threadIdx.x] = tile * kTileWords + begin - before;
      __syncthreads();

      // Each batch loads while the one before is visited.
      TileWords next;
      pieces.load(words, 0, count, next);
#pragma unroll 1
      for (uint32_t first = 0; first < count; first += kTileWords) {
        TileWords batch;
#pragma unroll
        for (int i = 0; i < kWordsPerThread; ++i) batch[i] = next[i];
        pieces.load(words, first + kTileWords, count, next);
        visit(batch, ::min(count - first, uint32_t{kTileWords}));
      }
    }
  }

 private:
  // One bucket's pieces of kBucketThreads tiles, end to end. Thread `t` writes entry `t` of both.
  struct Pieces {
    uint32_t ends[kBucketThreads];
    uint32_t origins[kBucketThreads];  // From a place among the pieces to one in `words`.

    __device__ void load(const uint64_t* __restrict__ words, uint32_t first, uint32_t count,
                         TileWords& batch) const {
#pragma unroll
      for (uint64_t& word : batch) word = kNoWord;
      first += place_in_tile(0);
      if (first >= count) return;
      int piece = 0;
#pragma unroll
      for (int step = kBucketThreads / 2; step > 0; step /= 2)
        if (ends[piece + step - 1] <= first) piece += step;
#pragma unroll
      for (int i = 0; i < kWordsPerThread; ++i) {
        const uint32_t place = first + i * kWarpSize;
        if (place >= count) break;
#pragma unroll 1
        while (ends[piece] <= place) ++piece;
        batch[i] = __ldg(words + (origins[piece] + place));
      }
    }
  };

  __device__ uint32_t tiles(Run run) const { return ceil_div(run.size(updates), kTileWords); }
  __device__ int64_t first_start(uint32_t tile) const { return tile * (buckets + 1); }
};

}  // namespace winnow::indexing
