#include "cpu_kernels/reference/image_norm.h"

#include <cmath>
#include <numeric>

#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/grain.h"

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

// Whole groups of channels in one image. Its elements are visited as they lie in memory.
struct Band {
  const GroupNormPlan& plan;
  int64_t first;  // The offset of its first element.
  int64_t channels;
  int64_t positions = plan.positions.value();

  // Calls `visit(channel, offset)`, counting channels from the band's first.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    if (plan.channels_last) {
      for (int64_t p = 0; p < positions; ++p)
        for (int64_t c = 0; c < channels; ++c) visit(c, first + p * plan.channels + c);
    } else {
      for (int64_t c = 0; c < channels; ++c)
        for (int64_t p = 0; p < positions; ++p) visit(c, first + c * positions + p);
    }
  }

  // For each channel, the mean of `term(channel, offset)` over its group.
  template <typename Term>
  std::vector<double> group_means(const Term& term) const {
    std::vector<double> sums(channels);
    if (plan.channels_last) {
      for_each([&](int64_t c, int64_t at) { sums[c] += term(c, at); });
    } else {
      // Several sums, so that an addition need not wait for the last.
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t begin = first + c * positions, end = begin + positions;
        double parts[4] = {};
        int64_t at = begin;
        for (; at + 4 <= end; at += 4)
          for (int i = 0; i < 4; ++i) parts[i] += term(c, at + i);
        for (; at < end; ++at) parts[0] += term(c, at);
        sums[c] = parts[0] + parts[1] + parts[2] + parts[3];
      }
    }
    const auto count = static_cast<double>(plan.group_size * positions);
    for (auto group = sums.begin(); group != sums.end(); group += plan.group_size)
      std::fill_n(group, plan.group_size,
                  std::accumulate(group, group + plan.group_size, 0.0) / count);
    return sums;
  }
};

template <typename T>
void normalize_band(const Band& band, int64_t first_channel, const T* x,
                    const ChannelAffine& affine, T* y) {
  const auto means = band.group_means([&](int64_t, int64_t at) { return x[at]; });
  const auto variances = band.group_means(
      [&](int64_t c, int64_t at) { return (x[at] - means[c]) * (x[at] - means[c]); });
  std::vector<double> factors, biases;
  for (int64_t c = 0; c < band.channels; ++c) {
    const int64_t parameter = (first_channel + c) / band.plan.channels_per_scale;
    factors.push_back(affine.scale.values<T>()[parameter] /
                      std::sqrt(variances[c] + band.plan.epsilon));
    biases.push_back(affine.bias.values<T>()[parameter]);
  }
  band.for_each(
      [&](int64_t c, int64_t at) { y[at] = T((x[at] - means[c]) * factors[c] + biases[c]); });
}

}  // namespace

void normalize_groups(const GroupNormPlan& plan, const Tensor& x, const ChannelAffine& affine,
                      Tensor& y, ThreadPool& threads) {
  if (y.size() == 0) return;
  constexpr int64_t kChannelsPerCacheLine = 16;
  const int64_t positions = plan.positions.value();
  const int64_t width = round_up(plan.channels_last ? kChannelsPerCacheLine : 1, plan.group_size);
  const int64_t bands = ceil_div(plan.channels, width);
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    const auto normalize = [&](int64_t begin, int64_t end) {
      for (int64_t at = begin; at < end; ++at) {
        const int64_t channel = at % bands * width;
        const int64_t first =
            at / bands * plan.channels * positions + channel * (plan.channels_last ? 1 : positions);
        normalize_band({plan, first, std::min(width, plan.channels - channel)}, channel,
                       x.values<T>().data(), affine, y.mutable_values<T>().data());
      }
    };
    threads.parallel_for(plan.images.value() * bands, grain_for(width * positions * sizeof(T)),
                         normalize);
  });
}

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
