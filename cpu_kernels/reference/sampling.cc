#include "cpu_kernels/reference/sampling.h"

#include <algorithm>

#include "core/elements.h"
#include "core/errors.h"
#include "core/fault.h"
#include "cpu_kernels/reference/conv.h"
#include "cpu_kernels/reference/interpolation.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

// The pixels of a plane that one point mixes. They are found once and serve every channel.
class Footprint {
 public:
  Footprint(const GridSamplePlan& plan, const Extents& spatial) : plan_(plan), spatial_(spatial) {}

  // `coordinate(axis)` is in pixels.
  template <typename Coordinate>
  void move_to(const Coordinate& coordinate) {
    taps_.assign(1, {0, 1});
    for (std::size_t axis = 0; axis < spatial_.size(); ++axis)
      add_axis(coordinate(axis), spatial_[axis]);
  }

  template <typename T>
  double sample(const T* plane) const {
    double sum = 0;
    for (const WeightedTap& tap : taps_) sum += tap.weight * plane[tap.position];
    return sum;
  }

 private:
  // The pixel that stands for a position, or -1 for a zero.
  int64_t padded(int64_t position, int64_t length) const {
    using enum GridSamplePlan::Padding;
    if (in_range(position, length)) return position;
    if (plan_.padding == kZeros || length == 0) return -1;
    if (plan_.padding == kBorder || length == 1) return position < 0 ? 0 : length - 1;
    // The mirror stands on the last pixel's centre with aligned corners, and else on its edge.
    const int64_t period = 2 * (plan_.align_corners ? length - 1 : length);
    const int64_t phase = (position % period + period) % period;
    return phase < length ? phase : period - phase - (plan_.align_corners ? 0 : 1);
  }

  void add_axis(double coordinate, int64_t length) {
    constexpr double kFar = 0x1p52;
    constexpr double kCubicCoefficient = -0.75;
    outer_.swap(taps_);
    taps_.clear();
    if (std::isnan(coordinate)) return;
    coordinate = std::clamp(coordinate, -kFar, kFar);
    if (plan_.interpolation == Interpolation::kNearest) coordinate = std::nearbyint(coordinate);
    const auto left = static_cast<int64_t>(std::floor(coordinate));
    const int radius = filter_radius(plan_.interpolation);
    for (int64_t i = left - radius + 1; i <= left + radius; ++i) {
      const double weight = filter_weight(plan_.interpolation, static_cast<double>(i) - coordinate,
                                          kCubicCoefficient);
      const int64_t pixel = padded(i, length);
      if (weight == 0 || pixel < 0) continue;
      // Pixels that padding repeats are merged, so that there are never more taps than pixels.
      const auto same = std::ranges::find(along_, pixel, &WeightedTap::position);
      (same != along_.end() ? *same : along_.emplace_back(pixel, 0.0)).weight += weight;
    }
    for (const WeightedTap& outer : outer_)
      for (const WeightedTap& inner : along_)
        taps_.push_back({outer.position * length + inner.position, outer.weight * inner.weight});
    along_.clear();
  }

  GridSamplePlan plan_;
  const Extents& spatial_;
  std::vector<WeightedTap> taps_;
  std::vector<WeightedTap> outer_;
  std::vector<WeightedTap> along_;
};

template <typename T>
void sample_grid(const GridSamplePlan& plan, const Tensor& x, const T* grid, Tensor& y,
                 ThreadPool& threads) {
  const Extents spatial(x.extents().begin() + 2, x.extents().end());
  const int64_t images = x.extents()[0];
  const int64_t channels = x.extents()[1];
  const int64_t pixels = x.size() / images / channels;
  const int64_t places = y.size() / images / channels;
  const T* planes = x.values<T>().data();
  T* results = y.mutable_values<T>().data();
  const auto sample_points = [&](int64_t begin, int64_t end) {
    Footprint footprint(plan, spatial);
    for (int64_t point = begin; point < end; ++point) {
      footprint.move_to([&](std::size_t axis) {
        const T scaled = grid[(point + 1) * spatial.size() - 1 - axis] + 1;
        const T length = T(spatial[axis]);
        return plan.align_corners ? scaled / 2 * (length - 1) : (scaled * length - 1) / 2;
      });
      const int64_t first = point / places * channels;
      for (int64_t plane = first; plane < first + channels; ++plane)
        results[plane * places + point % places] = T(footprint.sample(planes + plane * pixels));
    }
  };
  threads.parallel_for(images * places, grain_for(channels * sizeof(T)), sample_points);
}

// Fills `columns`, of shape [channels, kernel elements, places], from one image.
template <typename T>
void unfold_deformed(const ConvPlan& plan, const T* x, const Deformation& deformation,
                     int64_t image, T* columns, ThreadPool& threads) {
  const int64_t places = plan.y.positions;
  const int64_t channels = plan.x.channels / deformation.groups;
  const int64_t axes = std::ssize(plan.window);
  const auto offsets = deformation.offsets.values<T>();
  const auto mask = values_if_any<T>(deformation.mask);
  const auto unfold = [&](int64_t begin, int64_t end) {
    Footprint footprint({}, plan.x.spatial);
    Extents regular(axes);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t place = item % places;
      const int64_t element = item / places % plan.kernel_size;
      const int64_t group = item / places / plan.kernel_size;
      for (int64_t axis = axes - 1, at = place, k = element; axis >= 0; --axis) {
        const WindowAxis& along = plan.window[axis];
        regular[axis] =
            at % along.places * along.stride + k % along.kernel * along.dilation - along.pad_begin;
        at /= along.places;
        k /= along.kernel;
      }
      const int64_t row = (image * deformation.groups + group) * plan.kernel_size + element;
      footprint.move_to([&](std::size_t axis) {
        return static_cast<double>(regular[axis]) + offsets[(row * axes + axis) * places + place];
      });
      const T weight = mask.empty() ? 1 : mask[row * places + place];
      for (int64_t c = group * channels; c < (group + 1) * channels; ++c)
        columns[(c * plan.kernel_size + element) * places + place] =
            T(weight * footprint.sample(x + plan.x.offset(image, c, 0)));
    }
  };
  threads.parallel_for(deformation.groups * plan.kernel_size * places,
                       grain_for(channels * sizeof(T)), unfold);
}

}  // namespace

void grid_sample(const GridSamplePlan& plan, const Tensor& x, const Tensor& grid, Tensor& y,
                 CpuContext& context) {
  if (y.size() == 0) return;
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    sample_grid(plan, x, grid.values<T>().data(), y, context.threads());
  });
}

void deform_conv(const ConvPlan& plan, const ConvInputs& inputs, const Deformation& deformation,
                 Tensor& y, Multiply multiply, CpuContext& context) {
  if (y.size() == 0) return;
  const int64_t places = plan.y.positions;
  const int64_t depth = plan.x.channels / plan.groups * plan.kernel_size;
  const int64_t outputs = plan.y.channels / plan.groups;
  Tensor columns = context.allocate(y.type(), {plan.groups, depth, places});
  dispatch(WideFloatTypes{}, y.type(), [&]<typename T>() {
    T* unfolded = columns.mutable_values<T>().data();
    for (int64_t image = 0; image < plan.x.batch; ++image) {
      unfold_deformed(plan, inputs.x.values<T>().data(), deformation, image, unfolded,
                      context.threads());
      for (int64_t group = 0; group < plan.groups; ++group)
        multiply({.type = y.type(),
                  .rows = outputs,
                  .depth = depth,
                  .columns = places,
                  .a = {inputs.weights.values<T>().data() + group * outputs * depth, depth, 1},
                  .b = {unfolded + group * depth * places, places, 1},
                  .y = y.mutable_values<T>().data() + plan.y.offset(image, group * outputs, 0),
                  .y_row_stride = places},
                 context);
    }
  });
  finish_conv(plan.y, inputs.bias, {}, {}, y);
}

}  // namespace winnow
