// Float kernels from oneDNN, run on the session's threads. Each gives false, with `y` unset, where
// winnow's own kernel is faster, or alone gives the right answer, or the build has no oneDNN.
#pragma once

#include <memory>

#include "core/cpu_context.h"
#include "core/plans/images.h"
#include "core/plans/matmul.h"

namespace winnow {

// What one node keeps between runs: generated code for recent shapes, and packed weights.
class OneDnnCache;

// `constant_weights` promises the same second operand in every call.
std::shared_ptr<OneDnnCache> make_onednn_cache(bool constant_weights);

// Averages only: oneDNN's maximum passes over a NaN.
bool onednn_pool(const PoolPlan& plan, const Tensor& x, Tensor& y, OneDnnCache& cache,
                 CpuContext& context);

bool onednn_lrn(const LrnPlan& plan, const Tensor& x, Tensor& y, OneDnnCache& cache,
                CpuContext& context);

bool onednn_matmul(const MatMulPlan& plan, const Tensor& a, const Tensor& b, Tensor& y,
                   OneDnnCache& cache, CpuContext& context);

}  // namespace winnow
