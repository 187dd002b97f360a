#include "cpu_kernels/reference/sampling.h"

#include <algorithm>

#include "core/elements.h"
#include "core/errors.h"
#include "cpu_kernels/reference/conv.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

// The pixels of a plane that one point mixes. They are found once and serve every channel.
class Footprint {
 public:
  Footprint(const SamplingRule& rule, const Images& images) : rule_(rule), images_(images) {}

  // `coordinate(axis)` is in pixels.
  template <typename Coordinate>
  void move_to(const Coordinate& coordinate) {
    taps_.assign(1, {0, 1});
    for (std::size_t axis = 0; axis < images_.spatial.size(); ++axis)
      add_axis({rule_, coordinate(axis)}, images_.spatial[axis]);
  }

  template <typename T>
  double sample(const T* x, int64_t image, int64_t channel) const {
    const int64_t first = images_.offset(image, channel, 0), stride = images_.position_stride();
    double sum = 0;
    for (const Tap& tap : taps_) sum += tap.weight * x[first + tap.position * stride];
    return sum;
  }

 private:
  using Tap = WeightedTap<double>;

  void add_axis(const AxisPoint<double>& point, int64_t length) {
    outer_.swap(taps_);
    taps_.clear();
    for (int k = 0; k < 2 * filter_radius(rule_.interpolation); ++k) {
      const auto [pixel, weight] = point.tap(rule_, k, length);
      if (pixel < 0) continue;
      // Pixels that padding repeats are merged, so that there are never more taps than pixels.
      const auto same = std::ranges::find(along_, pixel, &Tap::position);
      (same != along_.end() ? *same : along_.emplace_back(pixel, 0.0)).weight += weight;
    }
    for (const Tap& outer : outer_)
      for (const Tap& inner : along_)
        taps_.push_back({outer.position * length + inner.position, outer.weight * inner.weight});
    along_.clear();
  }

  SamplingRule rule_;
  const Images& images_;
  std::vector<Tap> taps_;
  std::vector<Tap> outer_;
  std::vector<Tap> along_;
};

template <typename T>
void sample_grid(const GridSamplePlan& plan, const T* x, const T* grid, T* y, ThreadPool& threads) {
  const Extents& spatial = plan.x.spatial;
  const int64_t places = plan.y.positions;
  const auto sample_points = [&](int64_t begin, int64_t end) {
    Footprint footprint(plan.rule, plan.x);
    for (int64_t point = begin; point < end; ++point) {
      footprint.move_to([&](std::size_t axis) {
        return plan.rule.to_pixels(grid[(point + 1) * spatial.size() - 1 - axis], spatial[axis]);
      });
      const int64_t image = point / places, place = point % places;
      for (int64_t channel = 0; channel < plan.y.channels; ++channel)
        y[plan.y.offset(image, channel, place)] = T(footprint.sample(x, image, channel));
    }
  };
  threads.parallel_for(plan.y.batch * places, grain_for(plan.y.channels * sizeof(T)),
                       sample_points);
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
    Footprint footprint({}, plan.x);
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
            T(weight * footprint.sample(x, image, c));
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
    sample_grid(plan, x.values<T>().data(), grid.values<T>().data(), y.mutable_values<T>().data(),
                context.threads());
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
