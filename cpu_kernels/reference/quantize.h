#pragma once

#include "core/cpu_context.h"
#include "core/plans/quantize.h"

namespace winnow {

// `zero_point` may be null.
void quantize_reference(const QuantizePlan& plan, const Tensor& x, const Tensor& scale,
                        const Tensor* zero_point, Tensor& y, CpuContext& context);
void dequantize_reference(const QuantizePlan& plan, const Tensor& x, const Tensor& scale,
                          const Tensor* zero_point, Tensor& y, CpuContext& context);

// Maps the least interval that holds 0 and every value but NaN onto [0, 255].
Quantization fit_to_uint8(std::span<const float> values);

}  // namespace winnow
