#include "backend/tools/diff/image_bounds.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/elements.h"

namespace winnow::diff {
namespace {

// What an interpolation may lose for each pixel that it mixes, and a normalisation in all.
constexpr double kRoundings = 16;

double largest_of(std::span<const double> values) {
  double largest = 0;
  for (const double value : values)
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  return largest;
}

double largest_input(const Execution& execution, std::size_t input, double absent = 0) {
  if (input >= execution.inputs.size() || execution.inputs[input].kind() != ValueKind::kTensor)
    return absent;
  return largest_of(to_doubles(execution.inputs[input].tensor()));
}

double taps_along_axis(const Node& node) { return node.text("mode") == "cubic" ? 4 : 2; }

double resize_taps(const Node& node, const Tensor& x, const Tensor& y) {
  double taps = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const double shrinking =
        static_cast<double>(x.extents()[axis]) / static_cast<double>(y.extents()[axis]);
    if (shrinking != 1)
      taps *= taps_along_axis(node) * (node.flag("antialias") ? std::ceil(shrinking) : 1);
  }
  return taps;
}

double deform_conv_bound(const Execution& execution, double unit) {
  enum Input : uint8_t { kX, kWeights, kOffsets, kBias, kMask };
  const Tensor& weights = execution.inputs[kWeights].tensor();
  const std::vector<double> values = to_doubles(weights);
  const int64_t terms = weights.size() / weights.extents()[0];
  double gain = 0;
  for (auto filter = values.begin(); filter != values.end(); filter += terms)
    gain = std::max(gain, std::transform_reduce(filter, filter + terms, 0.0, std::plus(),
                                                [](double weight) { return std::abs(weight); }));
  const double narrowing = weights.type() == DType::kFloat16    ? 0x1p-10
                           : weights.type() == DType::kBFloat16 ? 0x1p-7
                                                                : 0;
  const double roundings = static_cast<double>(terms) + kRoundings * std::exp2(weights.rank() - 2);
  return (roundings * unit + narrowing) *
         (gain * largest_input(execution, kX) * largest_input(execution, kMask, 1) +
          largest_input(execution, kBias));
}

// The greatest, over the groups, of (1 + |z|) * largest / deviation for a standardised value z.
double worst_conditioning(const Node& node, const Tensor& x) {
  const std::vector<double> values = to_doubles(x);
  const int64_t size = x.size() / x.extents()[0] / node.integer("num_groups", x.extents()[1]);
  double worst = 0;
  for (auto first = values.begin(); first != values.end(); first += size) {
    const std::span<const double> group(first, size);
    const double mean = std::reduce(group.begin(), group.end()) / static_cast<double>(size);
    double squares = 0, farthest = 0;
    for (const double value : group) {
      squares += (value - mean) * (value - mean);
      farthest = std::max(farthest, std::abs(value - mean));
    }
    const double deviation = std::sqrt(squares / static_cast<double>(size) + node.real("epsilon"));
    if (deviation > 0)
      worst = std::max(worst, (1 + farthest / deviation) * largest_of(group) / deviation);
  }
  return worst;
}

}  // namespace

double image_bound(const Node& node, const Execution& execution) {
  const auto holds_reals = [](const std::vector<Value>& values) {
    return !values.empty() && values[0].kind() == ValueKind::kTensor &&
           is_floating(values[0].tensor().type()) && values[0].tensor().size() > 0;
  };
  if (!node.domain.empty() || !holds_reals(execution.inputs) || !holds_reals(execution.outputs))
    return 0;
  const Tensor &x = execution.inputs[0].tensor(), &y = execution.outputs[0].tensor();
  const double unit = x.type() == DType::kFloat64 ? 0x1p-53 : 0x1p-24;
  const auto of_largest = [&](auto roundings) {
    return static_cast<double>(roundings) * unit * largest_input(execution, 0);
  };
  if (node.op == "AveragePool") return of_largest(element_count(node.integers("kernel_shape")));
  if (node.op == "GlobalAveragePool") return of_largest(x.size() / y.size());
  if (node.op == "Resize") return of_largest(kRoundings * resize_taps(node, x, y));
  if (node.op == "GridSample")
    return of_largest(kRoundings * std::pow(taps_along_axis(node), x.rank() - 2));
  if (node.op == "DeformConv") return deform_conv_bound(execution, unit);
  if (node.op == "InstanceNormalization" || node.op == "GroupNormalization")
    return kRoundings * unit * worst_conditioning(node, x) * largest_input(execution, 1);
  return 0;
}

}  // namespace winnow::diff
