#include "cuda_kernels/nn/sampling.h"

#include "cuda_kernels/nn/pixels.cuh"

namespace winnow {
namespace {

using Tap = WeightedTap<float, int>;

// The image that is sampled.
struct SampledImage {
  Coordinates lengths;
  int32_t first_axis;  // The axes before it stand in for those that the image lacks.

  explicit SampledImage(const Extents& spatial)
      : lengths(Coordinates::of_extents(spatial)),
        first_axis(kMaxSpatialAxes - static_cast<int32_t>(spatial.size())) {}
};

// Mixes the pixels around the point whose place along an axis is `point_on(axis)`. `kTaps` is twice
// the filter's radius.
template <int kTaps, typename T, int kSize, bool kIsVector, typename PointOn>
__device__ ChannelValues<float, kSize> interpolate(const ChannelPlanes<T, kSize, kIsVector>& planes,
                                                   const SampledImage& image,
                                                   const SamplingRule& rule,
                                                   const PointOn& point_on) {
  // Find the taps along the two inner axes.
  AxisPoint<float> points[kMaxSpatialAxes];
#pragma unroll
  for (int axis = 0; axis < kMaxSpatialAxes; ++axis)
    points[axis] = axis >= image.first_axis ? point_on(axis) : AxisPoint<float>(rule, 0);
  const auto tap = [&](int axis, int k) {
    const auto found = points[axis].tap(rule, k, image.lengths.at[axis]);
    return Tap{int(found.position), found.weight};
  };
  Tap columns[kTaps];
#pragma unroll
  for (int k = 0; k < kTaps; ++k) columns[k] = tap(2, k);

  // Sum the pixels, four at a time.
  constexpr int kRowsAtOnce = 4 / kTaps;
  ChannelValues<float, kSize> sums{};
  const int slices = image.first_axis == 0 ? kTaps : 1;
#pragma unroll 1
  for (int i = 0; i < slices; ++i) {
    const Tap slice = image.first_axis == 0 ? tap(0, i) : Tap{0, 1};
    if (slice.position < 0) continue;
#pragma unroll 1
    for (int j = 0; j < kTaps; j += kRowsAtOnce) {
      Tap rows[kRowsAtOnce];
#pragma unroll
      for (int k = 0; k < kRowsAtOnce; ++k) rows[k] = tap(1, j + k);
      const auto position = [&](int k) {
        const int row = rows[k / kTaps].position, column = columns[k % kTaps].position;
        if ((row | column) < 0) return -1;
        return (slice.position * image.lengths.at[1] + row) * image.lengths.at[2] + column;
      };
      visit_pixels<4>(planes, position, [&](int k, const auto& values) {
        const float weight = slice.weight * rows[k / kTaps].weight * columns[k % kTaps].weight;
#pragma unroll
        for (int c = 0; c < kSize; ++c) sums.at[c] += weight * float(values.at[c]);
      });
    }
  }
  return sums;
}

__device__ float load_real(const void* reals, DType type, int64_t at) {
  if (type == DType::kFloat32) return static_cast<const float*>(reals)[at];
  if (type == DType::kFloat16) return static_cast<const Half*>(reals)[at];
  return static_cast<const BFloat16*>(reals)[at];
}

template <typename T, bool kIsVector, int kTaps>
__global__ void __launch_bounds__(kPixelThreads, 1)
    sample_grid(Run run, PixelGrid grid, SampledImage image, SamplingRule rule,
                const T* __restrict__ x, const void* __restrict__ points, DType points_type,
                T* __restrict__ y) {
  const PixelPack<T, kIsVector> pack(run, grid);
  if (!pack.exists) return;
  const int64_t point = int64_t{pack.image} * pack.positions + pack.position;
  const int64_t innermost = point * (kMaxSpatialAxes - image.first_axis);
  const auto sums = interpolate<kTaps>(
      pack.in(x, image.lengths.volume(), pack.image), image, rule, [&](int axis) {
        const float given = load_real(points, points_type, innermost + kMaxSpatialAxes - 1 - axis);
        return AxisPoint<float>(rule, rule.to_pixels(given, image.lengths.at[axis]));
      });
  pack.store(y, [&](int c) { return sums.at[c]; });
}

struct DeformedWindow {
  NarrowWindow window;
  Divisor<uint32_t> place_count;
  PositionSplitter places;
  PositionSplitter elements;
};

// Each offset group counts as an image, whose positions are [kernel elements, places].
template <typename T>
__global__ void __launch_bounds__(kPixelThreads, 1)
    deform_columns(Run run, PixelGrid grid, SampledImage image, DeformedWindow deformed,
                   const T* __restrict__ x, const T* __restrict__ offsets,
                   const T* __restrict__ mask, T* __restrict__ columns) {
  const PixelPack<T, false> pack(run, grid);
  if (!pack.exists) return;

  // Find this kernel element's offsets at this place.
  const int places = deformed.place_count.divisor;
  const int element = deformed.place_count.quotient(pack.position);
  const int place = pack.position - element * places;
  const int64_t point = int64_t{pack.image} * pack.positions + pack.position;
  const T* own = offsets + (point - place) * (kMaxSpatialAxes - image.first_axis) + place;
  const Coordinates at = deformed.places(place), k = deformed.elements(element);

  // Sample there, and weigh by the mask.
  const SamplingRule rule;
  const auto sums =
      interpolate<2>(pack.in(x, image.lengths.volume(), pack.image), image, rule, [&](int axis) {
        const NarrowAxis& along = deformed.window.axes[axis];
        return AxisPoint<float>(rule, own[int64_t{axis - image.first_axis} * places],
                                along.start(at.at[axis]) + k.at[axis] * along.dilation);
      });
  const float weight = mask == nullptr ? 1 : float(mask[point]);
  pack.store(columns, [&](int c) { return weight * sums.at[c]; });
}

}  // namespace

void launch_grid_sample(const GridSamplePlan& plan, const Dim& batch, const DeviceTensor& x,
                        const DeviceTensor& grid, DeviceRef y, Recorder& recorder) {
  dispatch_packs(PixelTypes{}, x.type, plan.x, x.data, y, [&]<typename T, bool kIsVector>() {
    const bool is_cubic = plan.rule.interpolation == Interpolation::kCubic;
    launch_pixels<T, kIsVector>(
        kIsVector ? "grid_sample_vectors" : "grid_sample",
        is_cubic ? sample_grid<T, kIsVector, 4> : sample_grid<T, kIsVector, 2>, plan.y, batch,
        recorder, SampledImage(plan.x.spatial), plan.rule, x.data, grid.data, grid.type, y);
  });
}

void launch_deformed_columns(const ConvPlan& plan, const DeviceTensor& x,
                             const DeformationRefs& deformation, DeviceRef columns,
                             Recorder& recorder) {
  Extents kernel;
  for (const WindowAxis& axis : plan.window) kernel.push_back(axis.kernel);
  const DeformedWindow window{NarrowWindow(plan.window), Divisor<uint32_t>(plan.y.positions),
                              PositionSplitter(plan.y.spatial), PositionSplitter(kernel)};
  const Images groups = deformed_columns(plan, deformation.groups);
  dispatch(PixelTypes{}, x.type, [&]<typename T>() {
    launch_pixels<T, false>("deform_columns", deform_columns<T>, groups, groups.batch, recorder,
                            SampledImage(plan.x.spatial), window, x.data, deformation.offsets,
                            deformation.mask, columns);
  });
}

}  // namespace winnow
