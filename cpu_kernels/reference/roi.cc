#include "cpu_kernels/reference/roi.h"

#include <algorithm>

#include "core/elements.h"
#include "core/errors.h"
#include "core/fault.h"
#include "cpu_kernels/reference/wide.h"

namespace winnow {
namespace {

struct PixelRange {
  int64_t begin;
  int64_t end;
};

// The pixels that one of `bins` covers in the region from `low` to `high`, both included.
template <typename T>
PixelRange bin_pixels(T low, T high, int64_t bin, int64_t bins, int64_t pixels) {
  const T start = std::round(low);
  const T size = std::max<T>(std::round(high) - start + 1, 1) / T(bins);
  const auto on_image = [&](T x) {
    return x >= T(pixels) ? pixels : x > 0 ? static_cast<int64_t>(x) : 0;
  };
  return {on_image(start + std::floor(T(bin) * size)),
          on_image(start + std::ceil(T(bin + 1) * size))};
}

template <typename T>
T max_in(const T* plane, int64_t width, PixelRange down, PixelRange across) {
  if (down.begin >= down.end || across.begin >= across.end) return 0;
  T result = plane[down.begin * width + across.begin];
  for (int64_t y = down.begin; y < down.end; ++y)
    for (int64_t x = across.begin; x < across.end; ++x)
      result = std::max(result, plane[y * width + x]);
  return result;
}

template <typename T>
void pool_region(const Tensor& x, std::span<const T> roi, T scale, const Extents& pooled, T* y) {
  const int64_t images = x.extents()[0];
  const int64_t channels = x.extents()[1];
  const int64_t height = x.extents()[2];
  const int64_t width = x.extents()[3];
  if (!(roi[0] >= 0 && roi[0] < T(images)))
    throw invalid("a region names image {} of a batch of {}", roi[0], images);
  const T* plane = x.values<T>().data() + static_cast<int64_t>(roi[0]) * channels * height * width;
  for (int64_t channel = 0; channel < channels; ++channel, plane += height * width)
    for (int64_t i = 0; i < pooled[2]; ++i)
      for (int64_t j = 0; j < pooled[3]; ++j)
        *y++ =
            max_in(plane, width, bin_pixels(roi[2] * scale, roi[4] * scale, i, pooled[2], height),
                   bin_pixels(roi[1] * scale, roi[3] * scale, j, pooled[3], width));
}

template <typename T>
void align_region(const RoiAlignPlan& plan, const T* image, const T* roi, T* y) {
  const int64_t pixels = plan.height * plan.width, bins = plan.bins_down * plan.bins_across;
  const bool last = plan.channels_last != 0;
  for (int64_t at = 0; at < bins; ++at) {
    RoiBin<T> bin(plan, roi, at / plan.bins_across, at % plan.bins_across);
    const auto result = [&](int64_t c) -> T& {
      return y[last ? at * plan.channels + c : c * bins + at];
    };
    for (int64_t c = 0; c < plan.channels; ++c) result(c) = bin.start();
    bin.find_samples(plan, [&](const Corners<T>& corners) {
      for (int64_t c = 0; c < plan.channels; ++c) {
        const auto weighted = [&](int k) {
          const int64_t pixel = corners.positions[k];
          return corners.weights[k] * image[last ? pixel * plan.channels + c : c * pixels + pixel];
        };
        result(c) = bin.add(result(c), weighted(0), weighted(1), weighted(2), weighted(3));
      }
    });
    for (int64_t c = 0; c < plan.channels; ++c) result(c) = bin.finish(result(c));
  }
}

}  // namespace

void check_image_indices(const RoiAlignPlan& plan, std::span<const int64_t> images) {
  for (int64_t roi = 0; roi < std::ssize(images); ++roi)
    if (!in_range(images[roi], plan.images.value()))
      throw_fault({FaultKind::kValueOutOfRange, roi, images[roi], plan.images.value() - 1});
}

void roi_align_reference(const RoiAlignPlan& plan, const Tensor& x, const Tensor& rois,
                         std::span<const int64_t> images, Tensor& y, CpuContext& context) {
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    const auto pool_regions = [&](int64_t begin, int64_t end) {
      for (int64_t roi = begin; roi < end; ++roi)
        align_region(plan, x.values<T>().data() + images[roi] * (x.size() / plan.images.value()),
                     rois.values<T>().data() + roi * kRoiCoordinates,
                     y.mutable_values<T>().data() + roi * (y.size() / std::ssize(images)));
    };
    context.threads().parallel_for(std::ssize(images), 1, pool_regions);
  });
}

void max_roi_pool(const Tensor& x, const Tensor& rois, float spatial_scale, Tensor& y) {
  if (y.size() == 0) return;
  const int64_t count = rois.extents()[0];
  const int64_t columns = rois.extents()[1];
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    for (int64_t roi = 0; roi < count; ++roi)
      pool_region<T>(x, rois.values<T>().subspan(roi * columns, columns), spatial_scale,
                     y.extents(), y.mutable_values<T>().data() + roi * (y.size() / count));
  });
}

}  // namespace winnow
