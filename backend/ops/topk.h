// What TopK's definition shares with MatMulTopK's.
#pragma once

#include "backend/ops/op.h"
#include "core/plans/topk.h"

namespace winnow {

struct TopK {
  TopKPlan plan;
  Shape shape;  // Of both outputs.
};

// For scores of this shape, and of the type of input 0.
TopK plan_topk(const OpCall& call, Shape shape, const Dim& requested);

// By the kernel that the session asks for. The outputs are not empty.
void topk_on_cpu(const TopKPlan& plan, const Tensor& x, Tensor& values, Tensor& indices,
                 CpuCall& call);

// Declines the call unless the CUDA kernels can compute this, and says whether it did.
bool decline_unless_selectable(CudaCall& call, const TopKPlan& plan);

}  // namespace winnow
