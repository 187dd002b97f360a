// Each kernel takes any element type that its plan allows, strings too, and fills all of `y`.
#pragma once

#include "core/plans/layout.h"

namespace winnow {

void strided_copy_reference(const StridedView& view, const Tensor& x, Tensor& y);

void concat_reference(const ConcatPlan& plan, std::span<const Tensor> inputs, Tensor& y);

// `constant` holds one element.
void pad_reference(const PadPlan& plan, const Tensor& x, const Tensor& constant, Tensor& y);

void fill_reference(const FillPlan& plan, Tensor& y);

void range_reference(const RangePlan& plan, Tensor& y);

// `x` is not read if the plan has a value.
void band_reference(const BandPlan& plan, const Tensor& x, Tensor& y);

// `values` is [off, on].
void one_hot_reference(const OneHotPlan& plan, const Tensor& indices, const Tensor& values,
                       Tensor& y);

void reverse_sequence_reference(const ReverseSequencePlan& plan, const Tensor& x,
                                std::span<const int64_t> lengths, Tensor& y);

}  // namespace winnow
