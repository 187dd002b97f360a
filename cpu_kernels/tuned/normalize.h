// For float tensors only.
#pragma once

#include "core/plans/normalize.h"
#include "core/thread_pool.h"

namespace winnow {

void softmax_tuned(const SoftmaxPlan& plan, const Tensor& x, Tensor& y, ThreadPool& threads);

// The statistics are floats too, and rows are not empty.
void layer_norm_tuned(const LayerNormPlan& plan, bool is_rms, LayerNormTensors& tensors,
                      ThreadPool& threads);

}  // namespace winnow
