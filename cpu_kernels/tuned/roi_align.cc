// Vectors run along the channels, so an input that has those first is transposed.
#include "cpu_kernels/tuned/roi_align.h"

#include <algorithm>
#include <array>

#include "cpu_kernels/reference/roi.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/roi_align.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Both the image and the result have their channels last.
void average_region(const RoiAlignPlan& plan, const float* image, const float* roi, float* y) {
  const hn::ScalableTag<float> tag;
  const int64_t channels = plan.channels;
  const auto update = [&](const auto& next) HWY_ATTR {
    const int64_t lanes = hn::Lanes(tag);
    int64_t c = 0;
    for (; c + lanes <= channels; c += lanes)
      hn::StoreU(next([&](const float* at) HWY_ATTR { return hn::LoadU(tag, at + c); }), tag,
                 y + c);
    if (c == channels) return;
    hn::StoreN(next([&](const float* at) HWY_ATTR { return hn::LoadN(tag, at + c, channels - c); }),
               tag, y + c, channels - c);
  };
  for (int64_t down = 0; down < plan.bins_down; ++down) {
    for (int64_t across = 0; across < plan.bins_across; ++across, y += channels) {
      RoiBin<float> bin(plan, roi, down, across);
      std::fill_n(y, channels, bin.start());
      bin.find_samples(plan, [&](const Corners<float> corners) HWY_ATTR {
        update([&](const auto& load) HWY_ATTR {
          const auto weighted = [&](int k) HWY_ATTR {
            return hn::Mul(hn::Set(tag, corners.weights[k]),
                           load(image + corners.positions[k] * channels));
          };
          return hn::Add(load(y), hn::Add(hn::Add(hn::Add(weighted(0), weighted(1)), weighted(2)),
                                          weighted(3)));
        });
      });
      update([&](const auto& load)
                 HWY_ATTR { return hn::Div(load(y), hn::Set(tag, bin.divisor())); });
    }
  }
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {
namespace {

// Swaps the two inner axes of [count, rows, columns].
void transpose(int64_t count, int64_t rows, int64_t columns, const Tensor& x, Tensor& y,
               ThreadPool& threads) {
  strided_copy_tuned(permuted(dense_view({count, rows, columns}), std::array{0, 2, 1}), x, y,
                     threads);
}

}  // namespace

HWY_EXPORT(average_region);

void roi_align_tuned(const RoiAlignPlan& plan, const Tensor& x, const Tensor& rois,
                     std::span<const int64_t> images, Tensor& y, CpuContext& context) {
  // A result that is gathered from planes costs as much as transposing this many elements.
  constexpr int64_t kElementsPerResult = 16;
  constexpr int64_t kMinChannels = 2;
  const bool last = plan.channels_last != 0;
  if (x.type() != DType::kFloat32 || plan.takes_max || plan.channels < kMinChannels ||
      (!last && x.size() / kElementsPerResult > y.size()))
    return roi_align_reference(plan, x, rois, images, y, context);

  const int64_t pixels = plan.height * plan.width, bins = plan.bins_down * plan.bins_across;
  const int64_t region_size = bins * plan.channels;
  Tensor source = last ? x : context.allocate(x.type(), x.extents());
  if (!last) transpose(plan.images.value(), plan.channels, pixels, x, source, context.threads());
  const auto pool_regions = [&](int64_t begin, int64_t end) {
    Tensor by_bins = context.allocate(y.type(), {last ? 0 : region_size});
    for (int64_t roi = begin; roi < end; ++roi) {
      Tensor result = y.view({region_size}, roi * region_size);
      HWY_DYNAMIC_DISPATCH(average_region)
      (plan, source.values<float>().data() + images[roi] * pixels * plan.channels,
       rois.values<float>().data() + roi * kRoiCoordinates,
       (last ? result : by_bins).mutable_values<float>().data());
      if (!last) transpose(1, bins, plan.channels, by_bins, result, context.threads());
    }
  };
  context.threads().parallel_for(std::ssize(images), grain_for(region_size * sizeof(float)),
                                 pool_regions);
}

}  // namespace winnow
#endif
