#pragma once

#include "core/plans/normalize.h"

namespace winnow {

// These compute in double, and round once.
void softmax_reference(const SoftmaxPlan& plan, const Tensor& x, Tensor& y);

// An RMS normalisation takes the mean to be 0.
void layer_norm_reference(const LayerNormPlan& plan, bool is_rms, LayerNormTensors& tensors);

// Writes 1 at the given position of each line, and 0 elsewhere.
void hardmax_reference(const AxisSplit& lines, std::span<const int64_t> positions, Tensor& y);

}  // namespace winnow
