// Neural-network kernels compute in few types. Their callers convert the others.
#pragma once

#include "core/cpu_context.h"
#include "core/dispatch.h"

namespace winnow {

using WideFloatTypes = Types<float, double>;

// Sums and products of any integers wrap to the same low bits in uint64.
using WideTypes = Types<float, double, uint64_t>;

// The one of WideTypes in which to compute on `type`.
DType wide_type(DType type);

// `x` itself if it has that type or is undefined, and otherwise a copy, converted as Cast does.
Tensor as_type(CpuContext& context, const Tensor& x, DType type);

// The elements of an optional input, or none.
template <typename T>
std::span<const T> values_if_any(const Tensor& x) {
  return x.type() == DType::kUndefined ? std::span<const T>() : x.values<T>();
}

}  // namespace winnow
