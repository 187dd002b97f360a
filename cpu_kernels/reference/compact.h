// Ops whose output size depends on the data. Each allocates its results from `context`.
#pragma once

#include "core/cpu_context.h"
#include "core/plans/unique.h"

namespace winnow {

// [rank, count]: the indices of the elements that are not zero, or not empty strings.
Tensor nonzero_reference(const Tensor& x, CpuContext& context);

// All of int64 and rank 1.
struct UniqueSlices {
  Tensor first_positions;  // Where each distinct slice first occurs.
  Tensor inverse;          // Which distinct slice each of the input's is.
  Tensor counts;           // How often each distinct slice occurs.
};
UniqueSlices unique_reference(const UniquePlan& plan, const Tensor& x, CpuContext& context);

}  // namespace winnow
