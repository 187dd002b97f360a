#include "core/plans/strided_view.h"

#include <optional>

namespace winnow {
namespace {

// Nothing where the product is not a Dim.
std::optional<Dim> try_multiply(const Dim& a, const Dim& b) {
  try {
    return a * b;
  } catch (const SizeOnDevice&) {
    return std::nullopt;
  }
}

// Whether one step of `outer_stride` is a whole walk along the inner axis.
bool continues(const Dim& outer_stride, const Dim& inner_extent, const Dim& inner_stride) {
  const std::optional<Dim> walk = try_multiply(inner_extent, inner_stride);
  return walk && provably_equal(*walk, outer_stride);
}

}  // namespace

StridedView dense_view(const Shape& shape) { return {shape, strides_of(shape)}; }

StridedView broadcast_view(const Shape& from, const Shape& to) {
  const Shape strides = strides_of(from);
  StridedView view{to, Shape(to.size(), 0)};
  for (std::size_t axis = 0; axis < from.size(); ++axis)
    if (!provably_equal(from[axis], 1))
      view.strides[to.size() - from.size() + axis] = strides[axis];
  return view;
}

StridedView permuted(const StridedView& view, std::span<const int> order) {
  StridedView result{.offset = view.offset};
  for (const int axis : order) result.add_axis(view.extents[axis], view.strides[axis]);
  return result;
}

StridedView merged(const StridedView& view) {
  StridedView result{.offset = view.offset};
  for (int axis = 0; axis < view.rank(); ++axis) {
    const Dim& extent = view.extents[axis];
    const Dim& stride = view.strides[axis];
    if (provably_equal(extent, 1)) continue;
    const bool joins = result.rank() > 0 && continues(result.strides.back(), extent, stride);
    if (const auto both = joins ? try_multiply(result.extents.back(), extent) : std::nullopt) {
      result.extents.back() = *both;
      result.strides.back() = stride;
    } else {
      result.add_axis(extent, stride);
    }
  }
  if (result.rank() == 0) result.add_axis(1, 1);
  return result;
}

bool is_contiguous(const StridedView& view) {
  Dim inner_extent = 1;
  Dim inner_stride = 1;
  for (int axis = view.rank(); axis-- > 0;) {
    if (view.extents[axis].capacity() <= 1) continue;
    if (!continues(view.strides[axis], inner_extent, inner_stride)) return false;
    inner_extent = view.extents[axis];
    inner_stride = view.strides[axis];
  }
  return true;
}

StridedView in_bytes(const StridedView& view, int element_bytes) {
  StridedView bytes = view;
  for (Dim& stride : bytes.strides) stride = stride * element_bytes;
  bytes.offset = view.offset * element_bytes;
  bytes.add_axis(element_bytes, 1);
  return merged(bytes);
}

int64_t power_of_two_factor(const Dim& dim, int64_t limit) {
  const int64_t bits = dim.scale | dim.offset | dim.low | dim.high | limit;
  return bits & -bits;
}

}  // namespace winnow
