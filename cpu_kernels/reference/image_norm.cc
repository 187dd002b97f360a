#include "cpu_kernels/reference/image_norm.h"

#include <cmath>

#include "cpu_kernels/reference/wide.h"

namespace winnow {
namespace {

template <typename Term>
double channel_mean(const Images& images, int64_t channel, const Term& term) {
  double sum = 0;
  for (int64_t image = 0; images.positions > 0 && image < images.batch; ++image)
    for (int64_t position = 0; position < images.positions; ++position)
      sum += term(images.offset(image, channel, position));
  return sum / static_cast<double>(images.batch * images.positions);
}

// Visits each position of each image, with the offset of its first channel.
template <typename Visit>
void for_each_pixel(const Images& images, const Visit& visit) {
  if (images.channels == 0 || images.positions == 0) return;
  for (int64_t image = 0; image < images.batch; ++image)
    for (int64_t position = 0; position < images.positions; ++position)
      visit(images.offset(image, 0, position));
}

}  // namespace

void measure_channels(const Images& images, const Tensor& x, ChannelStatistics& statistics) {
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    const auto values = x.values<T>();
    for (int64_t channel = 0; channel < images.channels; ++channel) {
      const double mean = channel_mean(images, channel, [&](int64_t at) { return values[at]; });
      const double variance = channel_mean(
          images, channel, [&](int64_t at) { return (values[at] - mean) * (values[at] - mean); });
      statistics.mean.mutable_values<T>()[channel] = T(mean);
      statistics.variance.mutable_values<T>()[channel] = T(variance);
    }
  });
}

void normalize_channels(const Images& images, const Tensor& x, const ChannelStatistics& statistics,
                        const ChannelAffine& affine, float epsilon, Tensor& y) {
  if (y.size() == 0) return;
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    const auto mean = statistics.mean.values<T>();
    const auto bias = affine.bias.values<T>();
    std::vector<T> factor(images.channels);
    for (int64_t c = 0; c < images.channels; ++c)
      factor[c] =
          affine.scale.values<T>()[c] / std::sqrt(statistics.variance.values<T>()[c] + epsilon);

    const T* from = x.values<T>().data();
    T* to = y.mutable_values<T>().data();
    const int64_t run = images.channel_stride();
    for (const T* end = from + x.size(); from < end;)
      for (int64_t c = 0; c < images.channels; ++c)
        for (int64_t i = 0; i < run; ++i) *to++ = (*from++ - mean[c]) * factor[c] + bias[c];
  });
}

void blend(const Tensor& running, const Tensor& current, float momentum, Tensor& result) {
  dispatch(WideFloatTypes{}, result.type(), [&]<typename T>() {
    for (int64_t i = 0; i < result.size(); ++i)
      result.mutable_values<T>()[i] =
          running.values<T>()[i] * momentum + current.values<T>()[i] * (1 - T{momentum});
  });
}

void lrn_reference(const LrnPlan& plan, const Tensor& x, Tensor& y) {
  const int64_t stride = plan.x.channel_stride();
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    const auto from = x.values<T>();
    const auto to = y.mutable_values<T>();
    for_each_pixel(plan.x, [&](int64_t pixel) {
      for (int64_t c = 0; c < plan.x.channels; ++c) {
        const int64_t last = std::min(plan.x.channels - 1, c + plan.size / 2);
        T squares = 0;
        for (int64_t i = std::max<int64_t>(0, c - (plan.size - 1) / 2); i <= last; ++i)
          squares += from[pixel + i * stride] * from[pixel + i * stride];
        const T base = plan.bias + plan.alpha / T(plan.size) * squares;
        to[pixel + c * stride] = from[pixel + c * stride] / std::pow(base, T{plan.beta});
      }
    });
  });
}

void normalize_vectors(const Images& images, int order, const Tensor& x, Tensor& y) {
  const int64_t stride = images.channel_stride();
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    const auto from = x.values<T>();
    const auto to = y.mutable_values<T>();
    for_each_pixel(images, [&](int64_t pixel) {
      double sum = 0;
      for (int64_t c = 0; c < images.channels; ++c) {
        const double value = from[pixel + c * stride];
        sum += order == 1 ? std::abs(value) : value * value;
      }
      const double norm = order == 1 ? sum : std::sqrt(sum);
      for (int64_t c = 0; c < images.channels; ++c)
        to[pixel + c * stride] = norm == 0 ? 0 : T(from[pixel + c * stride] / norm);
    });
  });
}

}  // namespace winnow
