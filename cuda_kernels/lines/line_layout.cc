#include "cuda_kernels/lines/line_layout.h"

#include <algorithm>
#include <bit>

#include "core/errors.h"

namespace winnow {
namespace {

// The least power of two that is at least `wanted`, or else `most`.
int power_of_two(int64_t wanted, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(wanted, 1, most)));
}

}  // namespace

LineLayout layout_lines(const AxisSplit& lines, int per_thread, int max_row_threads) {
  const int64_t length = lines.length.capacity();
  const int64_t wanted = ceil_div(length, per_thread);
  if (!provably_equal(lines.inner, 1)) {
    const int stride = std::max(2, power_of_two(lines.inner.capacity(), kWarpSize));
    return {power_of_two(wanted, LineLayout::kUsualBlockThreads / stride), stride};
  }

  // A short row still gets enough threads for each of their accesses to fill a sector.
  constexpr int kSectorThreads = 8;
  const int coalesced = power_of_two(ceil_div(4 * length, per_thread), kSectorThreads);
  return {std::max(power_of_two(wanted, max_row_threads), coalesced)};
}

LineLayout split_long_lines(LineLayout layout, const AxisSplit& lines, const Recorder& recorder) {
  LineLayout split = layout;
  split.threads = std::min(layout.threads, LineLayout::kUsualBlockThreads);
  const int64_t per_thread = std::max<int64_t>(1, recorder.tuning("reduce_min_segment_per_thread"));
  const int64_t affordable = ceil_div(ceil_div(lines.length.capacity(), split.threads), per_thread);
  const int64_t useful = recorder.tuning("reduce_busy_threads") / LineLayout::kUsualBlockThreads /
                         std::max<int64_t>(1, bundle_capacity(lines, split));
  split.segments = std::min(affordable, useful);
  return split.segments > 1 ? split : layout;
}

int64_t line_capacity(const AxisSplit& lines) {
  return checked_mul(lines.outer.capacity(), lines.inner.capacity());
}

int64_t bundle_capacity(const AxisSplit& lines, const LineLayout& layout) {
  return ceil_div(line_capacity(lines), layout.block_threads() / layout.threads);
}

Grid line_grid(const AxisSplit& lines, const LineLayout& layout) {
  // Enough to fill any card several times over; a capacity far above the size costs no more.
  constexpr int64_t kMaxBlocks = 1 << 13;
  return {std::min(bundle_capacity(lines, layout) * layout.segments, kMaxBlocks),
          layout.block_threads()};
}

}  // namespace winnow
