// Quantisation between floats and bytes, with one scale. The bits are the reference's.
#pragma once

#include "core/cpu_context.h"
#include "core/plans/quantize.h"

namespace winnow {

// `y` holds int8 or uint8.
void quantize_tuned(std::span<const float> x, float scale, int zero_point, Tensor& y,
                    ThreadPool& threads);

// `x` holds int8 or uint8.
void dequantize_tuned(const Tensor& x, float scale, int zero_point, std::span<float> y,
                      ThreadPool& threads);

Quantization fit_to_uint8_tuned(std::span<const float> values, ThreadPool& threads);

}  // namespace winnow
