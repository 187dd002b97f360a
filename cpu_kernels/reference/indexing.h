// Gathers and scatters as plain loops. Each throws at the first index that is out of range.
#pragma once

#include "core/plans/indexing.h"
#include "winnow/tensor.h"

namespace winnow {

// For where no row is moved, and the indices would otherwise go unread.
void check_indices(const IndexPlan& plan, const Tensor& indices);

// The row of the data that goes with `item`.
int64_t row_of_item(const IndexPlan& plan, const Tensor& indices, int64_t item);

void gather_reference(const IndexPlan& plan, const Tensor& data, const Tensor& indices,
                      Tensor& output);

// These two update `data` in place. `write_indices` is null where every write starts at 0.
void scatter_reference(const ScatterPlan& plan, const Tensor& indices, const Tensor& updates,
                       Tensor& data);
void update_cache_reference(const CacheUpdatePlan& plan, const int64_t* write_indices,
                            const Tensor& update, Tensor& cache);

}  // namespace winnow
