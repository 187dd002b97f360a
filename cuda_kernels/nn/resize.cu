// The host tabulates, for each axis, what each resized position takes from the input. So kernels
// know nothing of Resize's modes.
#include "cuda_kernels/nn/resize.h"

#include <cstring>

#include "cuda_kernels/nn/pixels.cuh"

namespace winnow {
namespace {

// A table has a row of `widths` entries for each position of each axis, from `starts` on. An entry
// holds its share of a row-major position in the input, or -1.
struct TableLayout {
  int32_t starts[kMaxSpatialAxes];
  int32_t widths[kMaxSpatialAxes];
  int32_t pixels;
  PositionSplitter places;

  __device__ int row(int axis, const Coordinates& place) const {
    return starts[axis] + place.at[axis] * widths[axis];
  }
};

// Twice as wide as a Real, so that it takes one load and has no padding.
template <typename Real>
struct alignas(2 * sizeof(Real)) FilterTap
    : WeightedTap<Real, std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>> {};

// Filters are walked this many taps at a time, and their widths are multiples of it.
constexpr int kTapsAtOnce = 2;

template <typename Unit, bool kIsVector>
__global__ void __launch_bounds__(kPixelThreads, 1)
    resize_nearest(Run run, PixelGrid grid, TableLayout layout, const int32_t* __restrict__ table,
                   Unit outside, const Unit* __restrict__ x, Unit* __restrict__ y) {
  const PixelPack<Unit, kIsVector> pack(run, grid);
  if (!pack.exists) return;
  const Coordinates place = layout.places(pack.position);
  const int deep = table[layout.row(0, place)], down = table[layout.row(1, place)],
            across = table[layout.row(2, place)];
  if ((deep | down | across) < 0) return pack.store(y, [&](int) { return outside; });
  const auto values = pack.in(x, layout.pixels, pack.image).load(deep + down + across);
  pack.store(y, [&](int c) { return values.at[c]; });
}

template <typename T, bool kIsVector>
__global__ void __launch_bounds__(kPixelThreads, 1)
    resize_filtered(Run run, PixelGrid grid, TableLayout layout,
                    const FilterTap<Wide<T>>* __restrict__ table, Wide<T> outside,
                    const T* __restrict__ x, T* __restrict__ y) {
  using Real = Wide<T>;
  using Pack = PixelPack<T, kIsVector>;
  using Tap = FilterTap<Real>;
  const Pack pack(run, grid);
  if (!pack.exists) return;

  // Find the three filters. One with no taps lies outside the input.
  const Coordinates place = layout.places(pack.position);
  const Tap *deep = table + layout.row(0, place), *down = table + layout.row(1, place),
            *across = table + layout.row(2, place);
  if ((deep->position | down->position | across->position) < 0)
    return pack.store(y, [&](int) { return outside; });

  // Sum the pixels, a square of two rows and two columns at a time.
  const auto planes = pack.in(x, layout.pixels, pack.image);
  Real sums[Pack::kSize] = {};
#pragma unroll 1
  for (int i = 0; i < layout.widths[0] && deep[i].position >= 0; ++i) {
    const Tap slice = deep[i];
#pragma unroll 1
    for (int j = 0; j < layout.widths[1]; j += kTapsAtOnce) {
      const Tap rows[] = {down[j], down[j + 1]};
#pragma unroll 1
      for (int k = 0; k < layout.widths[2]; k += kTapsAtOnce) {
        const Tap columns[] = {across[k], across[k + 1]};
        const auto position = [&](int corner) {
          const int row = rows[corner / 2].position, column = columns[corner % 2].position;
          return (row | column) < 0 ? -1 : int(slice.position) + row + column;
        };
        visit_pixels<4>(planes, position, [&](int corner, const auto& values) {
          const Real weight = slice.weight * rows[corner / 2].weight * columns[corner % 2].weight;
#pragma unroll
          for (int c = 0; c < Pack::kSize; ++c) sums[c] += weight * Real(values.at[c]);
        });
      }
    }
  }
  pack.store(y, [&](int c) { return sums[c]; });
}

// `width_of(axis)` and `fill(axis, position, stride, row)` get null for an axis that stays.
template <typename Entry, typename Width, typename Fill>
std::pair<TableLayout, DeviceRef> tabulate(const ResizePass& pass, const Entry& absent,
                                           const Width& width_of, const Fill& fill,
                                           Recorder& recorder) {
  const Coordinates from = Coordinates::of_extents(pass.x.spatial);
  const Coordinates to = Coordinates::of_extents(pass.y.spatial);
  TableLayout layout{{}, {}, int(pass.x.positions), PositionSplitter(pass.y.spatial)};
  std::vector<Entry> table;
  for (int i = kMaxSpatialAxes - 1, stride = 1; i >= 0; stride *= from.at[i--]) {
    const int64_t given = i + std::ssize(pass.axes) - kMaxSpatialAxes;
    const ResizeAxis* axis = given >= 0 ? pass.axes[given] : nullptr;
    const int64_t start = std::ssize(table), width = width_of(axis);
    layout.starts[i] = static_cast<int32_t>(start);
    layout.widths[i] = static_cast<int32_t>(width);
    table.resize(start + to.at[i] * width, absent);
    for (int position = 0; position < to.at[i]; ++position)
      fill(axis, position, stride, &table[start + position * width]);
  }
  return {layout, recorder.constant(table.data(), std::ssize(table) * sizeof(Entry))};
}

template <typename Real>
std::pair<TableLayout, DeviceRef> tabulate_filters(const ResizePlan& plan, const ResizePass& pass,
                                                   Recorder& recorder) {
  const auto width_of = [&](const ResizeAxis* axis) {
    return axis != nullptr ? filter_width(plan, *axis) : kTapsAtOnce;
  };
  std::vector<WeightedTap<double>> taps;
  const auto fill = [&](const ResizeAxis* axis, int position, int stride, FilterTap<Real>* row) {
    taps.assign(width_of(axis), {position, 1});
    taps.resize(axis != nullptr ? filter_taps(plan, *axis, position, taps.data()) : 1);
    for (const auto& tap : taps) *row++ = {{int(tap.position) * stride, Real(tap.weight)}};
  };
  return tabulate(pass, FilterTap<Real>{{-1, 0}}, width_of, fill, recorder);
}

}  // namespace

void launch_resize_nearest(const ResizePlan& plan, const ResizePass& pass, const Tensor& outside,
                           DeviceRef x, DeviceRef y, Recorder& recorder) {
  const auto fill = [&](const ResizeAxis* axis, int position, int stride, int32_t* pick) {
    const int64_t source = axis != nullptr ? nearest_source(plan, *axis, position) : position;
    if (source >= 0) *pick = static_cast<int32_t>(source * stride);
  };
  const auto table = tabulate(pass, -1, [](const ResizeAxis*) { return 1; }, fill, recorder);
  const DType type = unsigned_type(dtype_size(outside.type()));
  dispatch_packs(UnsignedTypes{}, type, pass.x, x, y, [&]<typename Unit, bool kIsVector>() {
    Unit filler;
    std::memcpy(&filler, outside.data(), sizeof(Unit));
    launch_pixels<Unit, kIsVector>(kIsVector ? "resize_nearest_vectors" : "resize_nearest",
                                   resize_nearest<Unit, kIsVector>, pass.y, pass.batch, recorder,
                                   table.first, table.second, filler, x, y);
  });
}

void launch_resize_filtered(const ResizePlan& plan, const ResizePass& pass, DType type, DeviceRef x,
                            DeviceRef y, Recorder& recorder) {
  dispatch_packs(FloatTypes{}, type, pass.x, x, y, [&]<typename T, bool kIsVector>() {
    const auto [layout, table] = tabulate_filters<Wide<T>>(plan, pass, recorder);
    launch_pixels<T, kIsVector>(kIsVector ? "resize_filtered_vectors" : "resize_filtered",
                                resize_filtered<T, kIsVector>, pass.y, pass.batch, recorder, layout,
                                table, Wide<T>(plan.extrapolation), x, y);
  });
}

}  // namespace winnow
