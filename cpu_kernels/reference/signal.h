#pragma once

#include "core/cpu_context.h"
#include "core/plans/signal.h"

namespace winnow {

// In double precision, and in O(n log n) at any length. `window` is null, or has `plan.length`
// weights.
void fourier_reference(const FourierPlan& plan, const Tensor& x, const Tensor* window, Tensor& y,
                       CpuContext& context);

// `y` is [spectrum_bins, mel_bins]. A triangle is cut where it leaves the spectrum.
void mel_weights_reference(const MelPlan& plan, Tensor& y);

}  // namespace winnow
