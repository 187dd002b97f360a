#pragma once

#include "core/cpu_context.h"
#include "core/plans/images.h"

namespace winnow {

// A convolution on float or double in either layout, as matrix products over unfolded patches of
// the image.
void conv_by_products(const ConvPlan& plan, const ConvInputs& inputs, Tensor& y,
                      CpuContext& context);

}  // namespace winnow
