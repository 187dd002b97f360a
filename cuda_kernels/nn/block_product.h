// Products with block-quantised weights. Reals are float, float16 or bfloat16, and sums are float.
#pragma once

#include "core/plans/block_product.h"
#include "cuda_kernels/launch.h"

namespace winnow {

struct BlockWeights {
  DeviceRef codes;
  DeviceRef scales;
  DeviceRef zeros;
};

// One launch, which reads the weights once for every four rows. `bias` may be absent.
void launch_block_product(const BlockProductPlan& plan, DType type, DeviceRef a,
                          const BlockWeights& weights, DeviceRef bias, DeviceRef y,
                          Recorder& recorder);

// The operands of a plain product, in scratch: `a` as the plan has it rounded, and the weights as
// [depth, columns].
DeviceRef rounded_rows(const BlockProductPlan& plan, DType type, DeviceRef a, Recorder& recorder);
DeviceRef dequantized_weights(const BlockProductPlan& plan, DType type, const BlockWeights& weights,
                              Recorder& recorder);

}  // namespace winnow
