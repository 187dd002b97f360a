#include "cuda_kernels/nn/image_norm.h"

#include "cuda_kernels/lines/line_task.cuh"
#include "cuda_kernels/nn/pixels.cuh"

namespace winnow {
namespace {

__device__ float quick_ratio(float a, float b) { return __fdividef(a, b); }
__device__ double quick_ratio(double a, double b) { return a / b; }

// A mean, and the sum of squared distances from it. They are updated as Welford and Chan do, so a
// large mean costs the variance no precision.
template <typename Real>
struct Moments {
  Real count = 0;
  Real mean = 0;
  Real squares = 0;

  __device__ void add(Real value) {
    const Real distance = value - mean;
    count += 1;
    mean += quick_ratio(distance, count);
    squares += distance * (value - mean);
  }

  __device__ void add(const Moments& other) {
    if (other.count == 0) return;
    const Real distance = other.mean - mean, share = other.count / (count + other.count);
    squares += other.squares + distance * count * share * distance;
    mean += distance * share;
    count += other.count;
  }

  // Gives every member those of the whole group.
  __device__ Moments across(const LineGroup& group) const {
    const Real total = group.sum(count);
    const Real centre = group.sum(count == 0 ? Real(0) : count / total * mean);
    return {total, centre, group.sum(squares + count * (mean - centre) * (mean - centre))};
  }
};

// A line is one channel of one image.
template <typename T>
__global__ void __launch_bounds__(LineLayout::kUsualBlockThreads, 2)
    measure_channels(AxisSplit lines, LineLayout layout, const T* __restrict__ x,
                     Moments<Wide<T>>* __restrict__ parts, Run run) {
  for_each_line_task(lines, layout, run, [&](const LineTask& task) {
    const PlacedLine& line = task.line;
    Moments<Wide<T>> moments;
    visit_share(line.group, task.begin, task.end, line.of(x),
                [&](int64_t, Wide<T> value) { moments.add(value); });
    moments = moments.across(line.group);
    if (line.leads()) parts[line.index * layout.segments + task.segment] = moments;
  });
}

// A warp for each group of each image.
template <typename T>
__global__ void __launch_bounds__(kPixelThreads, 1)
    merge_groups(Run run, GroupNormPlan plan, int64_t segments,
                 const Moments<Wide<T>>* __restrict__ parts, const T* __restrict__ scale,
                 const T* __restrict__ bias, Wide<T>* __restrict__ means,
                 Wide<T>* __restrict__ factors, Wide<T>* __restrict__ biases) {
  using Real = Wide<T>;
  const int64_t group = (int64_t{blockIdx.x} * kPixelThreads + threadIdx.x) / kLanes;
  const int64_t first = group * plan.group_size;
  if (first >= run.size(plan.images) * plan.channels) return;

  // Merge the segments of the group's channels.
  Moments<Real> moments;
  for (int64_t at = lane_id(); at < plan.group_size * segments; at += kLanes)
    moments.add(parts[first * segments + at]);
  moments = moments.across(LineGroup{kLanes});

  // Give each channel the results.
  const Real deviation = sqrt(moments.squares / moments.count + plan.epsilon);
  for (int64_t at = first + lane_id(); at < first + plan.group_size; at += kLanes) {
    const int64_t parameter = at % plan.channels / plan.channels_per_scale;
    means[at] = moments.mean;
    factors[at] = Real(scale[parameter]) / deviation;
    biases[at] = bias[parameter];
  }
}

struct LrnWindow {
  int32_t before;
  int32_t after;
  float weight;
  float beta;
  float bias;
};

template <typename T>
__global__ void __launch_bounds__(kPixelThreads, 1)
    local_response_norm(Run run, PixelGrid grid, LrnWindow window, const T* __restrict__ x,
                        T* __restrict__ y) {
  using Pack = PixelPack<T, false>;
  const Pack pack(run, grid);
  if (!pack.exists) return;

  // Read each channel near the pack once, and add its square to the windows that hold it.
  const auto planes = pack.in(x, pack.positions, pack.image);
  const T* pixel = planes.first + int64_t{pack.position} * planes.position_stride;
  const int last = ::min(planes.count - 1, Pack::kSize - 1 + window.after);
  float squares[Pack::kSize] = {};
#pragma unroll 4
  for (int near = -::min(window.before, pack.channel); near <= last; ++near) {
    const float value = pixel[int64_t{near} * planes.channel_stride];
#pragma unroll
    for (int c = 0; c < Pack::kSize; ++c)
      if (near >= c - window.before && near <= c + window.after) squares[c] += value * value;
  }

  // Divide by their power.
  const auto values = planes.load(pack.position);
  pack.store(y, [&](int c) {
    return float(values.at[c]) / powf(window.bias + window.weight * squares[c], window.beta);
  });
}

}  // namespace

void launch_group_statistics(const GroupNormPlan& plan, DType type, const GroupStatisticsRefs& refs,
                             Recorder& recorder) {
  const AxisSplit lines = plan.channels_last
                              ? AxisSplit{plan.images, plan.positions, plan.channels}
                              : AxisSplit{plan.images * plan.channels, plan.positions, 1};
  const LineLayout layout = split_long_lines(
      layout_lines(lines, kLineBatch, LineLayout::kUsualBlockThreads), lines, recorder);
  const int64_t groups = line_capacity(lines) / plan.group_size;
  dispatch(FloatTypes{}, type, [&]<typename T>() {
    const DeviceRef parts =
        recorder.scratch(line_capacity(lines) * layout.segments * sizeof(Moments<Wide<T>>));
    recorder.launch(layout.segments > 1 ? "channel_moments_segments" : "channel_moments",
                    measure_channels<T>, line_grid(lines, layout), lines, layout, refs.x, parts,
                    recorder.run());
    recorder.launch("group_statistics", merge_groups<T>,
                    {ceil_div(groups * kLanes, kPixelThreads), kPixelThreads}, recorder.run(), plan,
                    layout.segments, parts, refs.scale, refs.bias, refs.means, refs.factors,
                    refs.biases);
  });
}

void launch_lrn(const LrnPlan& plan, const Dim& batch, DType type, DeviceRef x, DeviceRef y,
                Recorder& recorder) {
  const auto reach = [&](int64_t channels) { return int32_t(std::min(channels, plan.x.channels)); };
  const LrnWindow window{reach((plan.size - 1) / 2), reach(plan.size / 2),
                         plan.alpha / float(plan.size), plan.beta, plan.bias};
  dispatch(PixelTypes{}, type, [&]<typename T>() {
    launch_pixels<T, false>("lrn", local_response_norm<T>, plan.x, batch, recorder, window, x, y);
  });
}

}  // namespace winnow
