#include "cpu_kernels/reference/normalize.h"

#include <algorithm>
#include <cmath>

#include "core/dispatch.h"
#include "core/reducers.h"
#include "cpu_kernels/reference/lines.h"

namespace winnow {
namespace {

using reducing::from_real;

template <typename T>
void softmax(const Line& line, bool logarithm, std::span<const T> x, std::span<T> y) {
  const auto at = [&](int64_t j) -> double { return x[line.offset(j)]; };
  double top = at(0);
  for (int64_t j = 0; j < line.length; ++j) top = std::max(top, at(j));
  double sum = 0;
  for (int64_t j = 0; j < line.length; ++j) sum += std::exp(at(j) - top);
  for (int64_t j = 0; j < line.length; ++j) {
    const double shifted = at(j) - top;
    y[line.offset(j)] = from_real<T>(logarithm ? shifted - std::log(sum) : std::exp(shifted) / sum);
  }
}

void set_statistic(Tensor& statistics, int64_t row, double value) {
  dispatch(FloatTypes{}, statistics.type(),
           [&]<typename T>() { statistics.mutable_values<T>()[row] = from_real<T>(value); });
}

template <typename T>
void layer_norm(const LayerNormPlan& plan, bool is_rms, const Line& row,
                LayerNormTensors& tensors) {
  const auto x = tensors.x.values<T>().subspan(row.first, row.length);
  double mean = 0;
  for (const double value : x) mean += value;
  mean = is_rms ? 0 : mean / row.length;
  double variance = 0;
  for (const double value : x) variance += (value - mean) * (value - mean);
  const double inverse_deviation = 1 / std::sqrt(variance / row.length + plan.epsilon);
  set_statistic(tensors.mean, row.index, mean);
  set_statistic(tensors.inverse_deviation, row.index, inverse_deviation);

  const auto y = tensors.y.mutable_values<T>();
  for (int64_t j = 0; j < row.length; ++j) {
    double value = (x[j] - mean) * inverse_deviation;
    value *= tensors.scale.values<T>()[plan.scale_per_row ? row.offset(j) : j];
    if (tensors.bias.size() > 0)
      value += tensors.bias.values<T>()[plan.bias_per_row ? row.offset(j) : j];
    y[row.offset(j)] = from_real<T>(value);
  }
}

}  // namespace

void softmax_reference(const SoftmaxPlan& plan, const Tensor& x, Tensor& y) {
  if (y.size() == 0) return;
  dispatch(FloatTypes{}, plan.type, [&]<typename T>() {
    for_each_line(plan.lines, [&](const Line& line) {
      softmax(line, plan.logarithm, x.values<T>(), y.mutable_values<T>());
    });
  });
}

void layer_norm_reference(const LayerNormPlan& plan, bool is_rms, LayerNormTensors& tensors) {
  dispatch(FloatTypes{}, plan.type, [&]<typename T>() {
    for_each_line({plan.rows, plan.length, 1},
                  [&](const Line& row) { layer_norm<T>(plan, is_rms, row, tensors); });
  });
}

void hardmax_reference(const AxisSplit& lines, std::span<const int64_t> positions, Tensor& y) {
  dispatch(FloatTypes{}, y.type(), [&]<typename T>() {
    const auto values = y.mutable_values<T>();
    for_each_line(lines, [&](const Line& line) {
      for (int64_t j = 0; j < line.length; ++j)
        values[line.offset(j)] = T(j == positions[line.index] ? 1.0f : 0.0f);
    });
  });
}

}  // namespace winnow
