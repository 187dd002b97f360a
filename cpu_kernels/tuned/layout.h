// The same results as cpu_kernels/reference/layout.h, for every type but strings.
#pragma once

#include "core/plans/layout.h"
#include "core/thread_pool.h"

namespace winnow {

void strided_copy_tuned(const StridedView& view, const Tensor& x, Tensor& y, ThreadPool& threads);

void concat_tuned(const ConcatPlan& plan, std::span<const Tensor> inputs, Tensor& y,
                  ThreadPool& threads);

void pad_tuned(const PadPlan& plan, const Tensor& x, const Tensor& constant, Tensor& y,
               ThreadPool& threads);

}  // namespace winnow
