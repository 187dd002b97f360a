#include "cpu_kernels/tuned/normalize.h"

#include <cmath>

#include "cpu_kernels/tuned/grain.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/normalize.cc"
#include <hwy/foreach_target.h>

#include "cpu_kernels/tuned/strip-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

HWY_INLINE void softmax_strip(const Strip& strip, bool logarithm, const float* x, float* y) {
  const FloatTag d;
  const Floats top = strip.top(x);
  if (logarithm) {
    const Floats log_sum = log_sum_exp(strip, x, top);
    strip.map(y, [&](Floats v) HWY_ATTR { return hn::Sub(hn::Sub(v, top), log_sum); }, x);
  } else {
    strip.map(y, [&](Floats v) HWY_ATTR { return exp_of_negative(hn::Sub(v, top)); }, x);
    const Floats reciprocal = hn::Div(hn::Set(d, 1), strip.sum(y, unchanged));
    strip.map(y, [&](Floats weight) HWY_ATTR { return hn::Mul(weight, reciprocal); }, y);
  }
}

void layer_norm_rows(const LayerNormPlan& plan, bool is_rms, LayerNormTensors& tensors,
                     int64_t begin, int64_t end) {
  const FloatTag d;
  const int64_t length = plan.length.value();
  const Strip strip(length, 1, 0);
  const float* inputs = tensors.x.values<float>().data();
  const float* scales = tensors.scale.values<float>().data();
  const auto* biases = static_cast<const float*>(tensors.bias.data());
  float* outputs = tensors.y.mutable_values<float>().data();
  const auto means = tensors.mean.mutable_values<float>();
  const auto inverse_deviations = tensors.inverse_deviation.mutable_values<float>();

  for (int64_t row = begin; row < end; ++row) {
    const int64_t first = row * length;
    const float* x = inputs + first;
    means[row] = is_rms ? 0 : hn::GetLane(strip.sum(x, unchanged)) / length;
    const Floats mean = hn::Set(d, means[row]);
    const float squares = hn::GetLane(strip.sum(
        x, [&](Floats v) HWY_ATTR { return hn::Mul(hn::Sub(v, mean), hn::Sub(v, mean)); }));
    inverse_deviations[row] = 1 / std::sqrt(squares / length + plan.epsilon);
    const Floats inverse_deviation = hn::Set(d, inverse_deviations[row]);

    const auto scaled = [&](Floats v, Floats by) HWY_ATTR {
      return hn::Mul(hn::Mul(hn::Sub(v, mean), inverse_deviation), by);
    };
    const auto biased = [&](Floats v, Floats by, Floats bias)
                            HWY_ATTR { return hn::Add(scaled(v, by), bias); };
    const float* scale = scales + (plan.scale_per_row ? first : 0);
    if (biases == nullptr) {
      strip.map(outputs + first, scaled, x, scale);
    } else {
      strip.map(outputs + first, biased, x, scale, biases + (plan.bias_per_row ? first : 0));
    }
  }
}

}  // namespace

void softmax(const SoftmaxPlan& plan, const float* x, float* y, ThreadPool& threads) {
  const int64_t length = plan.lines.length.value(), inner = plan.lines.inner.value();
  const int64_t strips = Strip::count(inner);
  // An exponential costs about as much as moving four floats.
  const int64_t grain = grain_for(4 * sizeof(float) * length * std::min(inner, Strip::lanes()));
  threads.parallel_for(
      plan.lines.outer.value() * strips, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t i = begin; i < end; ++i) {
          const int64_t column = i % strips * Strip::lanes();
          const int64_t first = i / strips * length * inner + column;
          softmax_strip(Strip(length, inner, column), plan.logarithm, x + first, y + first);
        }
      });
}

void layer_norm(const LayerNormPlan& plan, bool is_rms, LayerNormTensors& tensors,
                ThreadPool& threads) {
  threads.parallel_for(
      plan.rows.value(), grain_for(2 * sizeof(float) * plan.length.value()),
      [&](int64_t begin, int64_t end) { layer_norm_rows(plan, is_rms, tensors, begin, end); });
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(softmax);
HWY_EXPORT(layer_norm);

void softmax_tuned(const SoftmaxPlan& plan, const Tensor& x, Tensor& y, ThreadPool& threads) {
  if (y.size() == 0) return;
  HWY_DYNAMIC_DISPATCH(softmax)
  (plan, x.values<float>().data(), y.mutable_values<float>().data(), threads);
}

void layer_norm_tuned(const LayerNormPlan& plan, bool is_rms, LayerNormTensors& tensors,
                      ThreadPool& threads) {
  HWY_DYNAMIC_DISPATCH(layer_norm)(plan, is_rms, tensors, threads);
}

}  // namespace winnow
#endif
