// What MatMul's definition shares with MatMulTopK's.
#pragma once

#include "backend/ops/op.h"
#include "core/plans/matmul.h"

namespace winnow {

// Input 0 times input 1, computed and given in `type`.
Tensor multiply_inputs(CpuCall& call, const MatMulPlan& plan, const Shape& result, DType type);

// Declines the call unless cuBLAS can compute this, and says whether it did.
bool decline_unless_cublas(CudaCall& call, const MatMulPlan& plan);

}  // namespace winnow
