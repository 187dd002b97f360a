// Ops that read images between their pixels, on float or double.
#pragma once

#include "core/plans/images.h"
#include "cpu_kernels/product.h"

namespace winnow {

// A point that is not a number gives zero.
void grid_sample(const GridSamplePlan& plan, const Tensor& x, const Tensor& grid, Tensor& y,
                 CpuContext& context);

// How a deformable convolution moves and weighs each kernel element, at each place.
struct Deformation {
  int64_t groups;
  Tensor offsets;  // [batch, groups, kernel elements, spatial axes, places]
  Tensor mask;     // [batch, groups, kernel elements, places], or undefined.
};

void deform_conv(const ConvPlan& plan, const ConvInputs& inputs, const Deformation& deformation,
                 Tensor& y, Multiply multiply, CpuContext& context);

}  // namespace winnow
