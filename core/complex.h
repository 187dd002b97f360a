#pragma once

#include "winnow/tensor.h"

namespace winnow {

inline bool is_complex(DType type) {
  return type == DType::kComplex64 || type == DType::kComplex128;
}

// A view of a complex tensor, with its real and imaginary parts along a last axis.
inline Tensor complex_parts(Tensor tensor) {
  Extents extents = tensor.extents();
  extents.push_back(2);
  return {tensor.type() == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64, extents,
          tensor.mutable_data(), tensor.owner()};
}

}  // namespace winnow
