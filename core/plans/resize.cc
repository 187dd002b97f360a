#include "core/plans/resize.h"

#include <algorithm>
#include <optional>
#include <span>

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

// How many times wider antialiasing makes the filter.
double stretch_of(const ResizePlan& plan, const ResizeAxis& axis) {
  return plan.antialias ? std::max(1.0, axis.scale_denominator / axis.scale_numerator) : 1;
}

}  // namespace

int64_t nearest_source(const ResizePlan& plan, const ResizeAxis& axis, int64_t position) {
  using enum ResizePlan::Rounding;
  const std::optional<double> exact = source_of(plan, axis, position);
  if (!exact) return -1;
  // A scale such as 0.6 is only a float, so a source within a float's error of a tie is one.
  constexpr double kLargestExactHalves = 0x1p22;
  const double source = *exact < kLargestExactHalves ? static_cast<float>(*exact) : *exact;
  const double rounded = plan.rounding == kHalfDown ? std::ceil(source - 0.5)
                         : plan.rounding == kHalfUp ? std::floor(source + 0.5)
                         : plan.rounding == kFloor  ? std::floor(source)
                                                    : std::ceil(source);
  return std::clamp<int64_t>(static_cast<int64_t>(rounded), 0, axis.from - 1);
}

int64_t filter_width(const ResizePlan& plan, const ResizeAxis& axis) {
  const double radius = filter_radius(plan.interpolation) * stretch_of(plan, axis);
  return 2 * static_cast<int64_t>(std::ceil(radius));
}

int64_t filter_taps(const ResizePlan& plan, const ResizeAxis& axis, int64_t position,
                    WeightedTap<double>* taps) {
  const std::optional<double> source = source_of(plan, axis, position);
  if (!source) return 0;
  const auto left = static_cast<int64_t>(std::floor(*source));
  const int64_t reach = filter_width(plan, axis) / 2;
  const double stretch = stretch_of(plan, axis);
  int64_t count = 0;
  double total = 0;
  for (int64_t i = left - reach + 1; i <= left + reach; ++i) {
    const double weight = filter_weight(
        plan.interpolation, (static_cast<double>(i) - *source) / stretch, plan.cubic_coefficient);
    const int64_t inside = std::clamp<int64_t>(i, 0, axis.from - 1);
    if (weight == 0 || (plan.exclude_outside && inside != i)) continue;
    taps[count++] = {inside, weight};
    total += weight;
  }
  for (WeightedTap<double>& tap : std::span(taps, count)) tap.weight /= total;
  return count;
}

}  // namespace winnow
