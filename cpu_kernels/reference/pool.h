// Pooling on float or double.
#pragma once

#include "core/plans/images.h"

namespace winnow {

// `indices` gets the offset of each maximum in `x`, and may be null. The first of equal values is
// the maximum, and a NaN is greater than any number.
void pool_reference(const PoolPlan& plan, const Tensor& x, Tensor& y, int64_t* indices);

// Puts each element of `x` at its index in `y`. The rest is zero.
void max_unpool(const Tensor& x, const Tensor& indices, Tensor& y);

}  // namespace winnow
