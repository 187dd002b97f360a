// Linear algebra on tensors of WideTypes.
#pragma once

#include <vector>

#include "core/plans/matmul.h"
#include "cpu_kernels/product.h"

namespace winnow {

void matmul(const MatMulPlan& plan, const Tensor& a, const Tensor& b, Tensor& y, Multiply multiply,
            CpuContext& context);

// y = alpha * y + beta * bias, for a matrix `y`. The bias broadcasts, or is undefined.
void scale_and_add_bias(Tensor& y, float alpha, const Tensor& bias, float beta);

// Of each matrix in the last two axes.
void determinants(const Tensor& x, Tensor& y, CpuContext& context);
void inverses(const Tensor& x, Tensor& y, CpuContext& context);  // A singular one gives NaNs.

}  // namespace winnow
