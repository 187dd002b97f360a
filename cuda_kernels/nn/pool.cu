#include "cuda_kernels/nn/pool.h"

#include "core/plans/window_taps.h"
#include "cuda_kernels/nn/pixels.cuh"

namespace winnow {
namespace {

// A window at one place.
class PlacedWindow {
 public:
  __device__ PlacedWindow(const NarrowWindow& window, const Coordinates& place) : window_(window) {
#pragma unroll
    for (int i = 0; i < kMaxSpatialAxes; ++i) {
      const NarrowAxis& axis = window.axes[i];
      const int start = axis.start(place.at[i]), skipped = elements_before(axis, start, 0);
      first_[i] = start + skipped * axis.dilation;
      count_[i] = elements_before(axis, start, axis.length) - skipped;
      padded_taps_ *= float(elements_before(axis, start, axis.length + axis.pad_end));
    }
  }

  __device__ int taps() const { return count_[0] * count_[1] * count_[2]; }
  __device__ float padded_taps() const { return padded_taps_; }

  // Calls `visit(channel, position, value)` for the pixels under it, in row-major order.
  template <typename T, int kSize, bool kIsVector, typename Visit>
  __device__ void for_each(const ChannelPlanes<T, kSize, kIsVector>& planes,
                           const Visit& visit) const {
    constexpr int kLoadsAtOnce = 3;
    const NarrowAxis &deep = window_.axes[0], &down = window_.axes[1], &across = window_.axes[2];
#pragma unroll 1
    for (int i = 0; i < count_[0]; ++i) {
#pragma unroll 1
      for (int j = 0; j < count_[1]; ++j) {
        const int row =
            (first_[0] + i * deep.dilation) * down.length + first_[1] + j * down.dilation;
#pragma unroll 1
        for (int done = 0; done < count_[2]; done += kLoadsAtOnce) {
          const int from = row * across.length + first_[2] + done * across.dilation;
          const auto position = [&](int k) {
            return done + k < count_[2] ? from + k * across.dilation : -1;
          };
          visit_pixels<kLoadsAtOnce>(planes, position, [&](int k, const auto& values) {
#pragma unroll
            for (int c = 0; c < kSize; ++c) visit(c, position(k), float(values.at[c]));
          });
        }
      }
    }
  }

 private:
  const NarrowWindow& window_;
  int first_[kMaxSpatialAxes];
  int count_[kMaxSpatialAxes];
  float padded_taps_ = 1;
};

struct PoolGeometry {
  NarrowWindow window;
  PositionSplitter places;

  __device__ int pixels() const { return window.lengths().volume(); }
  __device__ PlacedWindow at(int position) const { return {window, places(position)}; }
};

template <typename T, bool kIsVector>
__global__ void __launch_bounds__(kPixelThreads, 1)
    max_pool(Run run, PixelGrid grid, PoolGeometry geometry, const T* __restrict__ x,
             T* __restrict__ y) {
  using Pack = PixelPack<T, kIsVector>;
  const Pack pack(run, grid);
  if (!pack.exists) return;
  float best[Pack::kSize];
  for (float& each : best) each = -INFINITY;
  geometry.at(pack.position)
      .for_each(pack.in(x, geometry.pixels(), pack.image), [&](int c, int, float value) {
        if (is_new_maximum(value, best[c])) best[c] = value;
      });
  pack.store(y, [&](int c) { return best[c]; });
}

// For images with their channels first.
template <typename T>
__global__ void __launch_bounds__(kPixelThreads, 1)
    max_pool_with_indices(Run run, PixelGrid grid, PoolGeometry geometry, PositionSplitter pixel_at,
                          bool column_major, const T* __restrict__ x, T* __restrict__ y,
                          int64_t* __restrict__ indices) {
  using Pack = PixelPack<T, false>;
  const Pack pack(run, grid);
  if (!pack.exists) return;

  // Find each channel's maximum, and its position.
  float best[Pack::kSize];
  int found[Pack::kSize];
  for (float& each : best) each = -INFINITY;
  for (int& each : found) each = -1;
  geometry.at(pack.position)
      .for_each(pack.in(x, geometry.pixels(), pack.image), [&](int c, int position, float value) {
        if (found[c] >= 0 && !is_new_maximum(value, best[c])) return;
        best[c] = value;
        found[c] = position;
      });
  pack.store(y, [&](int c) { return best[c]; });

  // Count that position from the start of the batch.
  const Coordinates lengths = geometry.window.lengths();
  pack.store(indices, [&](int c) -> int64_t {
    if (found[c] < 0) return -1;
    const Coordinates pixel = pixel_at(found[c]);
    const int by_columns =
        (pixel.at[2] * lengths.at[1] + pixel.at[1]) * lengths.at[0] + pixel.at[0];
    const int64_t plane = int64_t{pack.image} * pack.channels + pack.channel + c;
    return plane * geometry.pixels() + (column_major ? by_columns : found[c]);
  });
}

template <typename T, bool kIsVector>
__global__ void __launch_bounds__(kPixelThreads, 1)
    average_pool(Run run, PixelGrid grid, PoolGeometry geometry, bool counts_padding,
                 const T* __restrict__ x, T* __restrict__ y) {
  using Pack = PixelPack<T, kIsVector>;
  const Pack pack(run, grid);
  if (!pack.exists) return;
  const PlacedWindow window = geometry.at(pack.position);
  float sums[Pack::kSize] = {};
  window.for_each(pack.in(x, geometry.pixels(), pack.image),
                  [&](int c, int, float value) { sums[c] += value; });
  const float count = fmaxf(counts_padding ? window.padded_taps() : float(window.taps()), 1);
  pack.store(y, [&](int c) { return sums[c] / count; });
}

// Out of line, since it is long and the usual orders do not need it.
__device__ __noinline__ double any_power(double base, double exponent) {
  return pow(base, exponent);
}

// Powers are summed in double, where those of floats seldom overflow.
template <typename T>
__global__ void __launch_bounds__(kPixelThreads, 1)
    norm_pool(Run run, PixelGrid grid, PoolGeometry geometry, double order, const T* __restrict__ x,
              T* __restrict__ y) {
  using Pack = PixelPack<T, false>;
  const Pack pack(run, grid);
  if (!pack.exists) return;
  double sums[Pack::kSize] = {};
  geometry.at(pack.position)
      .for_each(pack.in(x, geometry.pixels(), pack.image), [&](int c, int, float value) {
        const double size = fabsf(value);
        sums[c] += order == 1 ? size : order == 2 ? size * size : any_power(size, order);
      });
  pack.store(y, [&](int c) { return float(order == 1 ? sums[c] : any_power(sums[c], 1 / order)); });
}

// `winners` has, for each result, one more than the position of the last element that names it.
__global__ void __launch_bounds__(kPixelThreads)
    claim_unpooled(Run run, Dim elements, Dim results, const int64_t* __restrict__ indices,
                   unsigned long long* winners) {
  const int64_t at = int64_t{blockIdx.x} * kPixelThreads + threadIdx.x;
  if (at >= run.size(elements)) return;
  const int64_t index = indices[at], bound = run.size(results);
  if (in_range(index, bound)) {
    atomicMax(winners + index, at + 1);
  } else {
    run.fail(FaultKind::kValueOutOfRange, at, index, bound - 1);
  }
}

template <typename Unit>
__global__ void __launch_bounds__(kPixelThreads)
    write_unpooled(Run run, Dim results, const Unit* __restrict__ x,
                   unsigned long long* __restrict__ winners, Unit* __restrict__ y) {
  const int64_t at = int64_t{blockIdx.x} * kPixelThreads + threadIdx.x;
  if (at >= run.size(results)) return;
  const unsigned long long winner = winners[at];
  y[at] = winner == 0 ? Unit{} : x[winner - 1];
  if (winner != 0) winners[at] = 0;
}

}  // namespace

void launch_pool(const PoolPlan& plan, const Dim& batch, DType type, DeviceRef x, DeviceRef y,
                 DeviceRef indices, Recorder& recorder) {
  const PoolGeometry geometry{NarrowWindow(plan.window), PositionSplitter(plan.y.spatial)};
  dispatch_packs(PixelTypes{}, type, plan.x, x, y, [&]<typename T, bool kIsVector>() {
    if (indices) {
      launch_pixels<T, false>("max_pool_indices", max_pool_with_indices<T>, plan.y, batch, recorder,
                              geometry, PositionSplitter(plan.x.spatial), plan.column_major_indices,
                              x, y, indices);
    } else if (plan.kind == PoolPlan::Kind::kMax) {
      launch_pixels<T, kIsVector>(kIsVector ? "max_pool_vectors" : "max_pool",
                                  max_pool<T, kIsVector>, plan.y, batch, recorder, geometry, x, y);
    } else if (plan.kind == PoolPlan::Kind::kAverage) {
      launch_pixels<T, kIsVector>(kIsVector ? "average_pool_vectors" : "average_pool",
                                  average_pool<T, kIsVector>, plan.y, batch, recorder, geometry,
                                  plan.counts_padding, x, y);
    } else {
      launch_pixels<T, false>("norm_pool", norm_pool<T>, plan.y, batch, recorder, geometry,
                              plan.order, x, y);
    }
  });
}

void launch_max_unpool(const Dim& elements, const Dim& results, int element_bytes, DeviceRef x,
                       DeviceRef indices, DeviceRef y, Recorder& recorder) {
  const auto grid_of = [](const Dim& count) {
    return Grid{ceil_div(count.capacity(), kPixelThreads), kPixelThreads};
  };
  const DeviceRef winners = recorder.zeroed_scratch(results.capacity() * sizeof(uint64_t));
  recorder.launch("max_unpool_claim", claim_unpooled, grid_of(elements), recorder.run(), elements,
                  results, indices, winners);
  dispatch(Types<uint16_t, uint32_t>{}, unsigned_type(element_bytes), [&]<typename Unit>() {
    recorder.launch("max_unpool", write_unpooled<Unit>, grid_of(results), recorder.run(), results,
                    x, winners, y);
  });
}

}  // namespace winnow
