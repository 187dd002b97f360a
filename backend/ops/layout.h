// What the definitions of the layout ops share with each other and with the sequence ops.
#pragma once

#include "backend/ops/op.h"
#include "core/plans/strided_view.h"

namespace winnow {

// Each axis mapped to [0, rank). Throws if one is out of range or occurs twice.
std::vector<int> distinct_axes(const std::vector<int64_t>& axes, int64_t rank);

// The axes in an optional input, or else the first `count`.
std::vector<int> axes_or_leading(const OpCall& call, int input, int64_t count, int64_t rank);

// An input that holds lengths, none of which may be negative.
Shape lengths_in(const OpCall& call, int input);

// The views that cut a tensor along `axis` into pieces of the given lengths.
std::vector<StridedView> split_views(const Shape& shape, int axis, const Shape& lengths);

// The elements of `view`, with the given extents. They are shared with `x` where contiguous.
Tensor take_view(CpuCall& call, const Tensor& x, const StridedView& view, Extents extents);

// Joins one or more tensors of one type along an axis that may be negative.
Tensor concatenate(CpuCall& call, std::span<const Tensor> inputs, int64_t axis);

}  // namespace winnow
