#pragma once

#include "backend/ops/op.h"

namespace winnow {

// MatMulInteger in double, for any zero points that broadcast to their operands.
void matmul_integer_in_double(CpuCall& call);

}  // namespace winnow
