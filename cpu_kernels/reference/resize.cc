#include "cpu_kernels/reference/resize.h"

#include <algorithm>
#include <optional>

#include "core/elements.h"
#include "core/shape.h"
#include "cpu_kernels/reference/interpolation.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

// Where a resized position lies in the input. Nothing where a crop reaches outside it.
std::optional<double> source_of(const ResizePlan& plan, const ResizeAxis& axis, int64_t position) {
  using enum ResizePlan::Mapping;
  const auto unscaled = [&](double x) { return x * axis.scale_denominator / axis.scale_numerator; };
  const auto x = static_cast<double>(position);
  const auto from = static_cast<double>(axis.from);
  const auto to = static_cast<double>(axis.to);
  const double exact_to = from * axis.scale_numerator / axis.scale_denominator;
  switch (plan.mapping) {
    case kHalfPixel:
      return unscaled(x + 0.5) - 0.5;
    case kHalfPixelSymmetric:
      return from / 2 * (1 - to / exact_to) + unscaled(x + 0.5) - 0.5;
    case kPytorchHalfPixel:
      return axis.to > 1 ? unscaled(x + 0.5) - 0.5 : 0;
    case kTfHalfPixel:
      return unscaled(x + 0.5);
    case kAlignCorners:
      return axis.to > 1 ? x * (from - 1) / (to - 1) : 0;
    case kAsymmetric:
      return unscaled(x);
    case kCrop:
      break;
  }
  const double span = (axis.crop_end - axis.crop_begin) * (from - 1);
  const double source =
      axis.crop_begin * (from - 1) + (axis.to > 1 ? x * span / (to - 1) : span / 2);
  return source >= 0 && source <= from - 1 ? std::optional(source) : std::nullopt;
}

int64_t nearest(ResizePlan::Rounding rounding, double source, int64_t length) {
  using enum ResizePlan::Rounding;
  // A scale such as 0.6 is only a float, so a source within a float's error of a tie is one.
  constexpr double kLargestExactHalves = 0x1p22;
  if (source < kLargestExactHalves) source = static_cast<float>(source);
  const double rounded = rounding == kHalfDown ? std::ceil(source - 0.5)
                         : rounding == kHalfUp ? std::floor(source + 0.5)
                         : rounding == kFloor  ? std::floor(source)
                                               : std::ceil(source);
  return std::clamp<int64_t>(static_cast<int64_t>(rounded), 0, length - 1);
}

// For each resized position, the elements that it mixes. It has none where it is extrapolated.
class FilterTable {
 public:
  FilterTable(const ResizePlan& plan, const ResizeAxis& axis, CpuContext& context)
      : stretch_(plan.antialias ? std::max(1.0, axis.scale_denominator / axis.scale_numerator) : 1),
        reach_(static_cast<int64_t>(std::ceil(filter_radius(plan.interpolation) * stretch_))),
        taps_(context, axis.to * 2 * reach_),
        starts_(context, axis.to + 1) {
    starts_[0] = 0;
    for (int64_t i = 0; i < axis.to; ++i) {
      const std::optional<double> source = source_of(plan, axis, i);
      starts_[i + 1] = starts_[i] + (source ? fill(plan, axis, *source, &taps_[starts_[i]]) : 0);
    }
  }

  std::span<const WeightedTap> operator[](int64_t position) {
    return taps_.span().subspan(starts_[position], starts_[position + 1] - starts_[position]);
  }

 private:
  int64_t fill(const ResizePlan& plan, const ResizeAxis& axis, double source,
               WeightedTap* taps) const {
    const auto left = static_cast<int64_t>(std::floor(source));
    int64_t count = 0;
    double total = 0;
    for (int64_t i = left - reach_ + 1; i <= left + reach_; ++i) {
      const double weight = filter_weight(
          plan.interpolation, (static_cast<double>(i) - source) / stretch_, plan.cubic_coefficient);
      const int64_t inside = std::clamp<int64_t>(i, 0, axis.from - 1);
      if (weight == 0 || (plan.exclude_outside && inside != i)) continue;
      taps[count++] = {inside, weight};
      total += weight;
    }
    for (WeightedTap& tap : std::span(taps, count)) tap.weight /= total;
    return count;
  }

  double stretch_;
  int64_t reach_;
  Scratch<WeightedTap> taps_;
  Scratch<int64_t> starts_;
};

// Fills `y` by calling `write(from, position, to, inner)` for each run of `inner` elements. `to` is
// the run's offset, and `from` that of the run at the start of the axis in the input.
template <typename Write>
void for_each_run(const ResizeAxis& axis, Tensor& y, CpuContext& context, const Write& write) {
  const int64_t inner = strides_of(y.extents())[axis.axis];
  const int64_t grain = grain_for(inner * dtype_size(y.type()));
  context.threads().parallel_for(y.size() / inner, grain, [&](int64_t begin, int64_t end) {
    int64_t outer = begin / axis.to;
    int64_t position = begin % axis.to;
    for (int64_t run = begin; run < end; ++run) {
      write(outer * axis.from * inner, position, run * inner, inner);
      if (++position < axis.to) continue;
      position = 0;
      ++outer;
    }
  });
}

void interpolate(const ResizePlan& plan, const ResizeAxis& axis, const Tensor& x, Tensor& y,
                 CpuContext& context) {
  FilterTable table(plan, axis, context);
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    const T* input = x.values<T>().data();
    T* output = y.mutable_values<T>().data();
    for_each_run(axis, y, context, [&](int64_t from, int64_t position, int64_t to, int64_t inner) {
      const auto taps = table[position];
      for (int64_t i = 0; i < inner; ++i) {
        double sum = taps.empty() ? plan.extrapolation : 0;
        for (const WeightedTap& tap : taps)
          sum += tap.weight * input[from + tap.position * inner + i];
        output[to + i] = T(sum);
      }
    });
  });
}

Tensor extrapolated_element(const ResizePlan& plan, DType type, CpuContext& context) {
  if (is_one_of(NumberAndBoolTypes{}, type))
    return as_type(context, Tensor::of<double>({}, {plan.extrapolation}), type);
  Tensor zero(type, {});
  fill_zero(zero);
  return zero;
}

void pick_nearest(const ResizePlan& plan, const ResizeAxis& axis, const Tensor& x, Tensor& y,
                  CpuContext& context) {
  Scratch<int64_t> picks(context, axis.to);
  for (int64_t i = 0; i < axis.to; ++i) {
    const std::optional<double> source = source_of(plan, axis, i);
    picks[i] = source ? nearest(plan.rounding, *source, axis.from) : -1;
  }
  const Tensor outside = extrapolated_element(plan, x.type(), context);
  dispatch_storage(x.type(), [&]<typename T>() {
    const T* input = static_cast<const T*>(x.data());
    T* output = static_cast<T*>(y.mutable_data());
    for_each_run(axis, y, context, [&](int64_t from, int64_t position, int64_t to, int64_t inner) {
      const int64_t pick = picks[position];
      for (int64_t i = 0; i < inner; ++i)
        output[to + i] =
            pick < 0 ? *static_cast<const T*>(outside.data()) : input[from + pick * inner + i];
    });
  });
}

Tensor resize_each_axis(const ResizePlan& plan, Tensor x, CpuContext& context) {
  for (const ResizeAxis& axis : plan.axes) {
    Extents extents = x.extents();
    extents[axis.axis] = axis.to;
    Tensor y = context.allocate(x.type(), extents);
    const auto pass = plan.interpolation == Interpolation::kNearest ? pick_nearest : interpolate;
    if (y.size() > 0) pass(plan, axis, x, y, context);
    x = std::move(y);
  }
  return x;
}

}  // namespace

Tensor resize(const ResizePlan& plan, const Tensor& x, CpuContext& context) {
  if (plan.interpolation == Interpolation::kNearest || plan.axes.empty())
    return resize_each_axis(plan, x, context);
  const bool is_whole = !is_floating(x.type());
  const DType wide = is_whole ? DType::kFloat64 : wide_type(x.type());
  Tensor y = resize_each_axis(plan, as_type(context, x, wide), context);
  if (is_whole)
    for (double& value : y.mutable_values<double>()) value = std::nearbyint(value);
  return as_type(context, y, x.type());
}

}  // namespace winnow
