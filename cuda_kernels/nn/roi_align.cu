#include "cuda_kernels/nn/roi_align.h"

#include "cuda_kernels/nn/pixels.cuh"

namespace winnow {
namespace {

// The results count as an image for each region.
template <typename T, bool kIsVector>
__global__ void __launch_bounds__(kPixelThreads, 1)
    align_rois(Run run, PixelGrid grid, RoiAlignPlan plan, PositionSplitter bins,
               const T* __restrict__ x, const T* __restrict__ rois,
               const int64_t* __restrict__ image_indices, T* __restrict__ y) {
  using Real = Wide<T>;
  using Pack = PixelPack<T, kIsVector>;
  const Pack pack(run, grid);
  if (!pack.exists) return;

  // Check the region's image.
  const int64_t roi = pack.image, image = image_indices[roi], images = run.size(plan.images);
  if (!in_range(image, images)) {
    if (pack.channel == 0 && pack.position == 0)
      run.fail(FaultKind::kValueOutOfRange, roi, image, images - 1);
    return pack.store(y, [](int) { return Real(0); });
  }

  // Pool the bin's samples.
  const Coordinates at = bins(pack.position);
  RoiBin<Real> bin(plan, rois + roi * kRoiCoordinates, at.at[1], at.at[2]);
  const auto planes = pack.in(x, int(plan.height * plan.width), image);
  Real results[Pack::kSize];
  for (Real& result : results) result = bin.start();
  bin.find_samples(plan, [&](const Corners<Real>& corners) {
    ChannelValues<T, Pack::kSize> values[4];
#pragma unroll
    for (int k = 0; k < 4; ++k) values[k] = planes.load(int(corners.positions[k]));
#pragma unroll
    for (int c = 0; c < Pack::kSize; ++c) {
      const auto weighted = [&](int k) { return corners.weights[k] * Real(values[k].at[c]); };
      results[c] = bin.add(results[c], weighted(0), weighted(1), weighted(2), weighted(3));
    }
  });
  pack.store(y, [&](int c) { return bin.finish(results[c]); });
}

}  // namespace

void launch_roi_align(const RoiAlignPlan& plan, DType type, DeviceRef x, DeviceRef rois,
                      DeviceRef image_indices, DeviceRef y, Recorder& recorder) {
  const Images regions = aligned_regions(plan);
  dispatch_packs(FloatTypes{}, type, regions, x, y, [&]<typename T, bool kIsVector>() {
    launch_pixels<T, kIsVector>(kIsVector ? "roi_align_vectors" : "roi_align",
                                align_rois<T, kIsVector>, regions, plan.rois, recorder, plan,
                                PositionSplitter(regions.spatial), x, rois, image_indices, y);
  });
}

}  // namespace winnow
