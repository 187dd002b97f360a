#include "cpu_kernels/reference/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/dispatch.h"
#include "cpu_kernels/reference/cast.h"

namespace winnow {
namespace {

constexpr int64_t kChunk = 512;
constexpr int64_t kChunksPerTask = 16;

// Sets each element of `y` to `map(x, scale, zero point)`.
template <typename Map>
void map_elements(const QuantizePlan& plan, const Tensor& x, const Tensor& scale,
                  const Tensor* zero_point, Tensor& y, CpuContext& context, const Map& map) {
  if (x.size() == 0) return;
  Scratch<double> scales(context, scale.size()), zeros(context, scale.size());
  read_reals(scale, 0, scales.span());
  std::ranges::fill(zeros.span(), 0.0);
  if (zero_point != nullptr) read_reals(*zero_point, 0, zeros.span());

  const auto map_chunk = [&](int64_t first, std::span<double> values) {
    const int64_t step = plan.block != 0 ? 1 : 0;
    const int64_t blocks = ceil_div(plan.length, std::max<int64_t>(plan.block, 1));
    int64_t line = first / plan.inner, column = first % plan.inner;
    for (auto value = values.begin(); value != values.end(); ++line, column = 0) {
      const int64_t outer = line / plan.length, along = line % plan.length;
      int64_t at =
          plan.block != 0 ? (outer * blocks + along / plan.block) * plan.inner + column : along;
      for (; column < plan.inner && value != values.end(); ++column, ++value, at += step)
        *value = map(*value, scales[at], zeros[at]);
    }
  };
  context.threads().parallel_for(
      x.size(), kChunk * kChunksPerTask, [&](int64_t first, int64_t end) {
        std::array<double, kChunk> buffer;
        for (; first < end; first += kChunk) {
          const std::span<double> values(buffer.data(), std::min(kChunk, end - first));
          read_reals(x, first, values);
          map_chunk(first, values);
          write_reals(values, y, first, {.saturate = plan.saturate});
        }
      });
}

template <typename Precision>
double divide(double x, double scale) {
  const auto rounded = [](auto value) { return Wide<Precision>(Precision(value)); };
  return rounded(rounded(x) / rounded(scale));
}

}  // namespace

void quantize_reference(const QuantizePlan& plan, const Tensor& x, const Tensor& scale,
                        const Tensor* zero_point, Tensor& y, CpuContext& context) {
  const bool to_float = is_floating(y.type());
  const double levels = std::ldexp(1, dtype_bits(y.type()));
  const double least = is_signed_integer(y.type()) ? -levels / 2 : 0, most = least + levels - 1;
  dispatch(FloatTypes{}, plan.precision, [&]<typename Precision>() {
    map_elements(plan, x, scale, zero_point, y, context, [&](double value, double by, double zero) {
      const double ratio = divide<Precision>(value, by);
      if (to_float) return zero_point != nullptr ? ratio + zero : ratio;
      return std::isnan(ratio) ? zero : std::clamp(std::rint(ratio) + zero, least, most);
    });
  });
}

void dequantize_reference(const QuantizePlan& plan, const Tensor& x, const Tensor& scale,
                          const Tensor* zero_point, Tensor& y, CpuContext& context) {
  map_elements(plan, x, scale, zero_point, y, context, [](double value, double by, double zero) {
    return (static_cast<float>(value) - static_cast<float>(zero)) * static_cast<float>(by);
  });
}

Quantization fit_to_uint8(std::span<const float> values) {
  Interval interval;
  for (const float value : values) interval.cover({value, value});
  return interval.fit_to_uint8();
}

}  // namespace winnow
