// Small helpers on host tensors of any type.
#pragma once

#include <vector>

#include "core/portable.h"
#include "winnow/tensor.h"

namespace winnow {

// The elements of a number or bool tensor, converted.
std::vector<int64_t> to_int64s(const Tensor& tensor);
std::vector<double> to_doubles(const Tensor& tensor);

// The tensors have one type, and the ranges do not overlap.
void copy_elements(const Tensor& from, int64_t from_first, Tensor& to, int64_t to_first,
                   int64_t count);

// Zero bits, or empty strings.
void fill_zero(Tensor& tensor);

// Equal type, extents and bits.
bool identical(const Tensor& a, const Tensor& b);

// Row-major, in elements.
Extents strides_of(const Extents& extents);

// Steps `index` to the next position in row-major order. After the last it is all zeros again,
// and the result is false.
inline bool advance(Extents& index, const Extents& extents) {
  for (std::size_t axis = index.size(); axis-- > 0;) {
    if (++index[axis] < extents[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

}  // namespace winnow
