// Adapts a user's op to the calls that the executor makes.
#pragma once

#include "backend/ops/op.h"
#include "winnow/custom_op.h"

namespace winnow {

void run_custom(const CustomOp& op, CpuCall& call);
void run_custom(const CustomOp& op, CudaCall& call);

}  // namespace winnow
