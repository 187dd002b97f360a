#pragma once

#include "core/plans/reduce.h"

namespace winnow {

// Floats accumulate in double, so that this is the oracle for accuracy too.
void reduce_reference(const ReducePlan& plan, const Tensor& x, Tensor& y);

}  // namespace winnow
