#include "cuda_kernels/select/select_layout.h"

#include <algorithm>

#include "cuda_kernels/lines/line_layout.h"

namespace winnow {
namespace {

int power_of_two_from(int64_t least) {
  return static_cast<int>(std::bit_ceil(uint64_t(std::max<int64_t>(least, 1))));
}

int64_t rows_of(const TopKPlan& plan) { return plan.outer.capacity() * plan.inner.capacity(); }

bool is_worth_transposing(const TopKPlan& plan, const Recorder& recorder) {
  return plan.inner.is_known() && plan.inner != 1 &&
         rows_of(plan) * plan.length.capacity() >= recorder.tuning("topk_min_transposed_elements");
}

}  // namespace

int topk_threads(int64_t wanted, const Recorder& recorder) {
  const int64_t most = std::min<int64_t>(recorder.tuning("topk_block_threads"), kMaxSelectThreads);
  return power_of_two_from(std::max<int64_t>(kWarpSize, std::min(wanted, most)));
}

int64_t topk_segments(const TopKPlan& plan, int64_t tile_length, const Recorder& recorder) {
  return std::clamp<int64_t>(recorder.tuning("topk_busy_blocks") / rows_of(plan), 1,
                             ceil_div(plan.length.capacity(), tile_length));
}

TopKLayout topk_layout(const TopKPlan& plan, SelectionExtras extras, const Recorder& recorder) {
  const int64_t rows = rows_of(plan), length = plan.length.capacity(), k = plan.k.capacity();
  const bool transposes = is_worth_transposing(plan, recorder);
  if (length <= int64_t{kWarpSize} * kKeysPerLane && k <= recorder.tuning("topk_max_warp_k")) {
    const int lanes = power_of_two_from(ceil_div(length, kKeysPerLane));
    // With up to four lanes for each, a warp's columns already fill the sectors that it reads.
    return {.regime = TopKLayout::Regime::kWarps,
            .transposes = transposes && lanes > 4,
            .grid = {ceil_div(rows, kWarpRowThreads / lanes), kWarpRowThreads},
            .reads_per_thread = kKeysPerLane,
            .lanes = lanes};
  }

  constexpr int kOtherSharedBytes = 16 << 10;
  const int64_t key_bytes = std::max(dtype_size(plan.type), 4), entry_bytes = 2 * key_bytes;
  const int64_t most_queued =
      (recorder.device().max_shared_bytes - kOtherSharedBytes) / entry_bytes;
  if (k > std::min(recorder.tuning("topk_max_block_k"), most_queued / 2))
    return {TopKLayout::Regime::kSort, transposes};

  // A few rows are done soonest by many threads, and many rows by few barriers.
  const int64_t stored_tile_size =
      (extras.has_tail ? kStoredTileBytesBeforeTail : kStoredTileBytes) / key_bytes;
  const bool is_few = rows < recorder.tuning("topk_busy_blocks");
  const int64_t wanted = ceil_div(length, is_few ? kComputedTileSize : stored_tile_size);
  const int threads = topk_threads(
      extras.has_tail ? std::max<int64_t>(wanted, LineLayout::kUsualBlockThreads) : wanted,
      recorder);
  const int64_t tile_size = extras.computes_input ? kComputedTileSize : stored_tile_size;
  const int64_t segments =
      std::min<int64_t>(topk_segments(plan, threads * tile_size, recorder), threads);
  const int64_t capacity = std::min({length, std::max(int64_t{8} * threads, 4 * k), most_queued});
  constexpr int64_t kHistogramBytesPerThread = 16;
  return {.regime = TopKLayout::Regime::kBlocks,
          .transposes = transposes,
          .grid = {rows * segments, threads,
                   static_cast<int>(threads * kHistogramBytesPerThread + capacity * entry_bytes)},
          .reads_per_thread = ceil_div(length, segments * threads),
          .segments = static_cast<uint32_t>(segments),
          .queue_capacity = static_cast<int32_t>(capacity)};
}

MergeSortLimits merge_sort_limits(const Recorder& recorder) {
  constexpr int kBlocksPerMultiprocessor = 4;
  return {recorder.tuning("select_run_length"), recorder.tuning("select_merge_ways"),
          recorder.device().multiprocessors * kBlocksPerMultiprocessor};
}

NmsLayout nms_layout(const NmsPlan& plan, const Recorder& recorder) {
  const int64_t round = std::max(2 * plan.limit.capacity(), recorder.tuning("nms_min_round"));
  return {{plan.most_lists(), kMaxSelectThreads},
          static_cast<int32_t>(std::clamp<int64_t>(round, 1, kMaxNmsRound))};
}

}  // namespace winnow
