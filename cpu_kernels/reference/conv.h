// Convolutions on float or double.
#pragma once

#include "core/plans/images.h"
#include "cpu_kernels/product.h"

namespace winnow {

void conv_reference(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y);

void conv_transpose(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y, Multiply multiply,
                    CpuContext& context);

// Turns the sums in `y` into activation(sum + bias + residual).
void finish_conv(const Images& images, const Tensor& bias, const Tensor& residual,
                 const Activation& activation, Tensor& y);

// Adds `columns`, of shape [planes, kernel elements, places], onto the image positions that the
// window covers. Takes WideTypes.
void add_columns(const Window& window, const Tensor& columns, Tensor& planes);

}  // namespace winnow
