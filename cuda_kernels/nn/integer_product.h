// Products of bytes, with the CPU's bits, and the packing of weights into panels.
#pragma once

#include "core/plans/integer_product.h"
#include "core/plans/matmul.h"
#include "cuda_kernels/launch.h"

namespace winnow {

void launch_pack_panels(const PanelPlan& plan, DeviceRef from, DeviceRef to, Recorder& recorder);

// As IntegerOperands.
struct DeviceIntegerOperands {
  DeviceRef a, b, a_zero, b_zero, a_scale, b_scale, bias;
};

// One launch. `batch` says which matrices each product reads.
void launch_integer_product(const IntegerProductPlan& plan, const MatMulPlan& batch,
                            const DeviceIntegerOperands& in, DeviceRef y, Recorder& recorder);

}  // namespace winnow
