// A row of results at a time. Vectors run along the channels where those are last, and else along
// the row.
#include "cpu_kernels/tuned/pool.h"

#include <algorithm>
#include <cmath>

#include "core/plans/window_taps.h"
#include "cpu_kernels/reference/window.h"
#include "cpu_kernels/tuned/grain.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/pool.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

// As is_new_maximum decides.
HWY_INLINE Vector later_maximum(Vector value, Vector best) {
  return hn::IfThenElse(hn::AndNot(hn::Le(value, best), hn::Eq(best, best)), value, best);
}

// `rows` are those of `image` that lie under the window, and `across` is its last axis.
void pool_pixels(const WindowAxis& across, int64_t channels, const float* image,
                 std::span<const Tap> rows, float* y) {
  const Floats tag;
  const int64_t lanes = hn::Lanes(tag);
  for (int64_t place = 0; place < across.places; ++place, y += channels) {
    const int64_t start = place * across.stride - across.pad_begin;
    const int64_t first = elements_before(across, start, int64_t{0});
    const int64_t end = elements_before(across, start, across.length);
    const auto for_each_pixel = [&](const auto& visit) HWY_ATTR {
      for (const Tap& row : rows)
        for (int64_t k = first; k < end; ++k)
          visit(image + (row.position * across.length + start + k * across.dilation) * channels);
    };
    int64_t c = 0;
    for (; c + 4 * lanes <= channels; c += 4 * lanes) {
      Vector a = hn::Set(tag, -INFINITY), b = a, d = a, e = a;
      for_each_pixel([&](const float* pixel) HWY_ATTR {
        a = later_maximum(hn::LoadU(tag, pixel + c), a);
        b = later_maximum(hn::LoadU(tag, pixel + c + lanes), b);
        d = later_maximum(hn::LoadU(tag, pixel + c + 2 * lanes), d);
        e = later_maximum(hn::LoadU(tag, pixel + c + 3 * lanes), e);
      });
      hn::StoreU(a, tag, y + c);
      hn::StoreU(b, tag, y + c + lanes);
      hn::StoreU(d, tag, y + c + 2 * lanes);
      hn::StoreU(e, tag, y + c + 3 * lanes);
    }
    for (; c < channels; c += lanes) {
      Vector best = hn::Set(tag, -INFINITY);
      for_each_pixel([&](const float* pixel) HWY_ATTR {
        best = later_maximum(hn::LoadN(tag, pixel + c, channels - c), best);
      });
      hn::StoreN(best, tag, y + c, channels - c);
    }
  }
}

// Finds the maximum for every start of the window, in `bests`, and keeps those that are places.
void pool_plane_row(const WindowAxis& across, const float* plane, std::span<const Tap> rows,
                    float* bests, float* y) {
  const Floats tag;
  const int64_t lanes = hn::Lanes(tag), starts = (across.places - 1) * across.stride + 1;
  std::fill_n(bests, starts, -INFINITY);
  for (const Tap& row : rows) {
    const float* pixels = plane + row.position * across.length;
    for (int64_t k = 0; k < across.kernel; ++k) {
      const int64_t shift = k * across.dilation - across.pad_begin;
      const int64_t end = std::min(starts, across.length - shift);
      int64_t at = std::max<int64_t>(-shift, 0);
      for (; at + lanes <= end; at += lanes)
        hn::StoreU(later_maximum(hn::LoadU(tag, pixels + at + shift), hn::LoadU(tag, bests + at)),
                   tag, bests + at);
      if (at >= end) continue;
      hn::StoreN(later_maximum(hn::LoadN(tag, pixels + at + shift, end - at),
                               hn::LoadN(tag, bests + at, end - at)),
                 tag, bests + at, end - at);
    }
  }
  for (int64_t place = 0; place < across.places; ++place) y[place] = bests[place * across.stride];
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(pool_pixels);
HWY_EXPORT(pool_plane_row);

bool suits_max_pool_tuned(const PoolPlan& plan, DType type) {
  if (type != DType::kFloat32 || plan.window.empty()) return false;
  constexpr int64_t kMaxStride = 16;
  const WindowAxis& across = plan.window.back();
  return plan.x.channels_last || (across.places > 1 && across.stride <= kMaxStride &&
                                  across.kernel <= 2 * across.length + 1);
}

void max_pool_tuned(const PoolPlan& plan, const Tensor& x, Tensor& y, CpuContext& context) {
  if (y.size() == 0) return;
  const WindowAxis& across = plan.window.back();
  const Window outer(plan.window.begin(), plan.window.end() - 1);
  const int64_t inner = plan.x.position_stride(), row_size = across.places * inner;
  const int64_t rows = plan.y.positions / across.places;
  const auto pool_rows = [&](int64_t begin, int64_t end) {
    Scratch<float> bests(context, plan.x.channels_last ? 0 : across.places * across.stride);
    // A slab is an image with its channels last, and else a plane.
    for (int64_t slab = begin / rows; slab * rows < end; ++slab) {
      const float* from = x.values<float>().data() + slab * plan.x.positions * inner;
      const auto pool_row = [&](int64_t row, std::span<const Tap> taps) {
        float* to = y.mutable_values<float>().data() + (slab * rows + row) * row_size;
        if (plan.x.channels_last)
          return HWY_DYNAMIC_DISPATCH(pool_pixels)(across, inner, from, taps, to);
        HWY_DYNAMIC_DISPATCH(pool_plane_row)(across, from, taps, bests.data(), to);
      };
      for_each_place(outer, std::max<int64_t>(begin - slab * rows, 0),
                     std::min(end - slab * rows, rows), pool_row);
    }
  };
  constexpr int kReadsPerResult = 4;
  context.threads().parallel_for(y.size() / row_size,
                                 grain_for(kReadsPerResult * row_size * sizeof(float)), pool_rows);
}

}  // namespace winnow
#endif
