// Onesweep (Adinets and Merrill, 2022), least significant digit first. One launch makes the
// histograms of every pass; each pass then reads and writes the pairs once, a tile learning where
// its digits go by a decoupled look-back.
#include <algorithm>
#include <cub/block/block_radix_rank.cuh>
#include <cub/block/block_scan.cuh>

#include "core/errors.h"
#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/flag.cuh"
#include "cuda_kernels/primitives/radix_sort.h"
#include "cuda_kernels/primitives/ticket_counter.cuh"

namespace winnow {
namespace {

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;
constexpr int kMaxPasses = 64 / kDigitBits;
constexpr int kThreads = kDigits;  // Thread `d` counts and places digit `d`.
constexpr int kPerThread = 12;
constexpr int kTile = kThreads * kPerThread;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kLookBackWindow = 4;

using Ranker = cub::BlockRadixRankMatch<kThreads, kDigitBits, /*IS_DESCENDING=*/false>;
using DigitScan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

struct DigitField {
  int shift;
  uint32_t mask;

  __device__ DigitField(const RadixSortPlan& plan, int pass)
      : shift(plan.begin_bit + pass * kDigitBits),
        mask((1u << ::min(kDigitBits, plan.end_bit - shift)) - 1) {}

  // CUB asks for it by this name.
  __device__ uint32_t Digit(uint64_t key) const { return uint32_t(key >> shift) & mask; }
};

// It lives in zeroed scratch.
struct Totals {
  TicketCounter tiles;        // Each pass takes it round to zero.
  ArrivalCounter departures;  // Of the last pass's blocks, once they have read their histogram.

  // Written by count_digits, and cleared by the last pass.
  alignas(uint4) uint32_t histograms[kMaxPasses][kDigits];
};

// The stages of a tile's flag for a digit. They grow from pass to pass, so the flags are cleared
// only once.
__device__ uint32_t own_count_stage(int pass) { return 2 * pass + 1; }
__device__ uint32_t running_total_stage(int pass) { return 2 * pass + 2; }

struct TileStorage {
  union {
    Ranker::TempStorage ranker;
    uint64_t keys[kTile];
  };
  uint32_t values[kTile];
};

// The ranker keeps this order among equal digits: by warp, then by item, then by lane.
__device__ int place_in_tile(int item) {
  return threadIdx.x / kLanes * (kLanes * kPerThread) + item * kLanes + lane_id();
}

// The pairs of one tile, in its threads' registers. Padding has every bit set, so it stays last.
struct Tile {
  uint64_t keys[kPerThread];
  uint32_t values[kPerThread];

  // Pairs that have no values yet get their positions.
  __device__ void load(const uint64_t* all_keys, const uint32_t* all_values, uint32_t first,
                       int size) {
#pragma unroll
    for (int item = 0; item < kPerThread; ++item) {
      const bool is_real = place_in_tile(item) < size;
      const uint32_t at = first + place_in_tile(item);
      keys[item] = is_real ? all_keys[at] : ~uint64_t{0};
      values[item] = is_real && all_values != nullptr ? all_values[at] : at;
    }
  }

  // Leaves the pairs in `storage` in order of digit. Gives where this thread's digit starts there.
  __device__ int order_by(DigitField field, TileStorage& storage) {
    int ranks[kPerThread];
    int digit_start[1];
    Ranker(storage.ranker).RankKeys(keys, ranks, field, digit_start);
    __syncthreads();
#pragma unroll
    for (int item = 0; item < kPerThread; ++item) {
      storage.keys[ranks[item]] = keys[item];
      storage.values[ranks[item]] = values[item];
    }
    return digit_start[0];
  }
};

__global__ void __launch_bounds__(kThreads)
    sort_one_tile(Run run, RadixSortPlan plan, int passes, const uint64_t* keys,
                  const uint32_t* values, uint64_t* sorted_keys, uint32_t* sorted_values) {
  __shared__ TileStorage storage;
  const int count = static_cast<int>(run.size(plan.count));

  // Order the tile by each digit in turn, through shared memory.
  Tile tile;
  tile.load(keys, values, 0, count);
  for (int pass = 0; pass < passes; ++pass) {
    tile.order_by(DigitField(plan, pass), storage);
    __syncthreads();
    tile.load(storage.keys, storage.values, 0, kTile);
    __syncthreads();
  }

  // Write it.
#pragma unroll
  for (int item = 0; item < kPerThread; ++item) {
    if (place_in_tile(item) >= count) continue;
    sorted_keys[place_in_tile(item)] = tile.keys[item];
    sorted_values[place_in_tile(item)] = tile.values[item];
  }
}

// Also clears the flags of the tiles that the count turns out to need.
__global__ void __launch_bounds__(kThreads)
    count_digits(Run run, RadixSortPlan plan, int passes, const uint64_t* keys, Totals* totals,
                 Flag* flags) {
  __shared__ uint32_t counts[kMaxPasses][kDigits];
  for (int pass = 0; pass < passes; ++pass) counts[pass][threadIdx.x] = 0;
  __syncthreads();

  // Make the histograms of this block's tiles on chip.
  const int64_t count = run.size(plan.count);
  for (int64_t index = blockIdx.x; index * kTile < count; index += gridDim.x) {
    flags[index * kDigits + threadIdx.x] = {};
    const int size = static_cast<int>(::min(count - index * kTile, int64_t{kTile}));
    Tile tile;
    tile.load(keys, nullptr, index * kTile, size);
    for (int pass = 0; pass < passes; ++pass) {
      const DigitField field(plan, pass);
#pragma unroll
      for (int item = 0; item < kPerThread; ++item)
        if (place_in_tile(item) < size) atomicAdd(&counts[pass][field.Digit(tile.keys[item])], 1);
    }
  }
  __syncthreads();

  // Add them to the totals.
  for (int pass = 0; pass < passes; ++pass)
    if (const uint32_t seen = counts[pass][threadIdx.x])
      atomicAdd(&totals->histograms[pass][threadIdx.x], seen);
}

// How many keys with this thread's digit the earlier tiles have. Tiles are handed out by ticket,
// so a running block holds each of those, and the wait ends.
__device__ uint32_t look_back(Flag* flags, int pass, int64_t tile, uint32_t own) {
  Flag* column = flags + threadIdx.x;
  column[tile * kDigits].post(own, own_count_stage(pass));

  const auto before_first = Flag::Message::of(0, running_total_stage(pass));
  uint32_t sum = 0;
  int64_t next = tile - 1;
  for (bool done = false; !done;) {
    Flag::Message window[kLookBackWindow];
#pragma unroll
    for (int back = 0; back < kLookBackWindow; ++back)
      window[back] = next >= back ? column[(next - back) * kDigits].peek() : before_first;
#pragma unroll
    for (const Flag::Message message : window) {
      if (done || message.stage() < own_count_stage(pass)) break;
      sum += uint32_t(message.value());
      done = message.stage() == running_total_stage(pass);
      --next;
    }
  }
  column[tile * kDigits].post(sum + own, running_total_stage(pass));
  return sum;
}

__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    sort_by_digit(Run run, RadixSortPlan plan, int pass, const uint64_t* keys,
                  const uint32_t* values, uint64_t* sorted_keys, uint32_t* sorted_values,
                  Totals* totals, Flag* flags) {
  __shared__ TileStorage storage;
  __shared__ DigitScan::TempStorage scan;
  __shared__ int digit_starts[kDigits];
  __shared__ uint32_t digit_shifts[kDigits];  // From a place in the tile to one in the output.

  const int64_t count = run.size(plan.count);
  const DigitField field(plan, pass);

  // Scan the pass's histogram, for where this thread's digit starts in the output.
  uint32_t lesser_keys = 0;
  DigitScan(scan).ExclusiveSum(totals->histograms[pass][threadIdx.x], lesser_keys);
  const bool is_last_pass = field.shift + kDigitBits >= plan.end_bit;
  if (is_last_pass && totals->departures.warp_is_last(gridDim.x))
    clear_by_warp(reinterpret_cast<uint4*>(totals->histograms), (pass + 1) * kDigits / 4);

  // Each block takes one ticket more, which tells it to leave.
  const uint32_t tiles = ceil_div(count, kTile);
  while (true) {
    const int64_t index = totals->tiles.take(tiles + gridDim.x);
    if (index >= tiles) return;
    const int size = static_cast<int>(::min(count - index * kTile, int64_t{kTile}));

    // Load the tile, and order it by digit on chip.
    Tile tile;
    tile.load(keys, values, index * kTile, size);
    const int start = tile.order_by(field, storage);
    digit_starts[threadIdx.x] = start;
    __syncthreads();

    // Look back for the earlier tiles' counts. Padding is counted too, but only the last tile has
    // any, and no tile reads its flags.
    const int end = threadIdx.x + 1 < kDigits ? digit_starts[threadIdx.x + 1] : kTile;
    digit_shifts[threadIdx.x] = lesser_keys + look_back(flags, pass, index, end - start) - start;
    __syncthreads();

    // Scatter the pairs.
    for (int place = threadIdx.x; place < size; place += kThreads) {
      const uint64_t key = storage.keys[place];
      const uint32_t to = digit_shifts[field.Digit(key)] + place;
      sorted_keys[to] = key;
      sorted_values[to] = storage.values[place];
    }
  }
}

SortPairs new_pairs(int64_t capacity, Recorder& recorder) {
  return {recorder.scratch(capacity * sizeof(uint64_t)),
          recorder.scratch(capacity * sizeof(uint32_t))};
}

}  // namespace

SortPairs launch_radix_sort(const RadixSortPlan& plan, SortPairs input, Recorder& recorder) {
  const int64_t capacity = plan.count.capacity();
  if (capacity > kMaxRadixSortCount)
    throw error<LimitExceeded>("{} keys are more than one sort can take", capacity);
  const int passes = std::max<int>(1, ceil_div(plan.end_bit - plan.begin_bit, kDigitBits));
  const int64_t tiles = ceil_div(capacity, kTile);
  if (tiles <= 1) {
    const SortPairs sorted = new_pairs(capacity, recorder);
    recorder.launch("radix_sort_one_tile", sort_one_tile, {tiles, kThreads}, recorder.run(), plan,
                    passes, input.keys, input.values, sorted.keys, sorted.values);
    return sorted;
  }

  const int64_t resident = int64_t{recorder.device().multiprocessors} * kBlocksPerMultiprocessor;
  const Grid grid{std::min(tiles, resident), kThreads};
  const DeviceRef totals = recorder.zeroed_scratch(offsetof(Totals, histograms) +
                                                   passes * sizeof(Totals::histograms[0]));
  const DeviceRef flags = recorder.scratch(tiles * kDigits * sizeof(Flag));
  recorder.launch("radix_sort_count", count_digits, grid, recorder.run(), plan, passes, input.keys,
                  totals, flags);
  for (int pass = 0; pass < passes; ++pass) {
    // Memory is laid out by liveness, so this reuses what the pass before last has let go.
    const SortPairs sorted = new_pairs(capacity, recorder);
    recorder.launch("radix_sort_pass", sort_by_digit, grid, recorder.run(), plan, pass, input.keys,
                    input.values, sorted.keys, sorted.values, totals, flags);
    input = sorted;
  }
  return input;
}

}  // namespace winnow
