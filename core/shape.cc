#include "core/shape.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/errors.h"

namespace winnow {

Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }

Extents to_extents(const Shape& shape) {
  Extents extents(shape.size());
  std::transform(shape.begin(), shape.end(), extents.begin(),
                 [](const Dim& dim) { return dim.value(); });
  return extents;
}

bool is_known(const Shape& shape) {
  return std::all_of(shape.begin(), shape.end(), [](const Dim& dim) { return dim.is_known(); });
}

Dim product(std::span<const Dim> dims) {
  // The known factors come first, so that a zero among them settles it.
  int64_t known = 1;
  for (const Dim& dim : dims)
    if (dim.is_known()) known = checked_mul(known, dim.offset);
  Dim result = known;
  for (const Dim& dim : dims)
    if (!dim.is_known()) result = result * dim;
  return result;
}

Dim product(const Shape& shape, int first_axis, int end_axis) {
  return product(std::span(shape).subspan(first_axis, end_axis - first_axis));
}

int64_t capacity(const Shape& shape) {
  int64_t count = 1;
  const auto multiplies = [&](const Dim& dim) {
    return dim.capacity() > 0 && !__builtin_mul_overflow(count, dim.capacity(), &count);
  };
  if (std::all_of(shape.begin(), shape.end(), multiplies)) return count;

  Extents most(shape.size());  // It is empty, or an error.
  std::transform(shape.begin(), shape.end(), most.begin(),
                 [](const Dim& dim) { return dim.capacity(); });
  return element_count(most);
}

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Shape broadcast(const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  auto to = result.end() - std::ssize(shorter);
  for (const Dim& dim : shorter) {
    if (provably_equal(*to, 1)) {
      *to = dim;
    } else if (!provably_equal(dim, 1) && !provably_equal(*to, dim)) {
      if (is_known(a) && is_known(b))
        throw invalid("shapes {} and {} do not broadcast", to_string(a), to_string(b));
      // Such as n against max(n, 1), from a shifted copy: they differ only as 0 and 1 do.
      if (!provably_equal(max(*to, 1), max(dim, 1))) throw SizeOnDevice{};
      *to = min(*to, dim);
    }
    ++to;
  }
  return result;
}

AxisSplit split_at_axis(const Shape& shape, int axis) {
  return {product(shape, 0, axis), shape[axis],
          product(shape, axis + 1, static_cast<int>(shape.size()))};
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace winnow
