// The one plan behind Slice, Transpose, Expand, Tile, Split, DepthToSpace and SpaceToDepth.
#pragma once

#include "core/shape.h"

namespace winnow {

// The dense result holds, in row-major order of `extents`, the source's elements at
// offset + index . strides. Strides may be zero or negative. Where an extent turns out to be 0,
// the offset may lie outside the source.
struct StridedView {
  Shape extents;
  Shape strides;
  Dim offset = 0;

  int rank() const { return static_cast<int>(extents.size()); }

  void add_axis(const Dim& extent, const Dim& stride) {
    extents.push_back(extent);
    strides.push_back(stride);
  }
};

// All of a dense tensor, in its own order.
StridedView dense_view(const Shape& shape);

// A dense tensor of shape `from`, repeated to a shape that it broadcasts to.
StridedView broadcast_view(const Shape& from, const Shape& to);

// Axis i of the result is axis `order[i]` of `view`.
StridedView permuted(const StridedView& view, std::span<const int> order);

// The same elements by as few axes as can be proved to do, and at least one. Never waits.
StridedView merged(const StridedView& view);

// Whether the elements follow one another in the source, whatever the counts are. Never waits.
bool is_contiguous(const StridedView& view);

// The same bytes, as a merged view of one-byte elements.
StridedView in_bytes(const StridedView& view, int element_bytes);

// The largest power of two, up to `limit`, that divides `dim` whatever its count is.
int64_t power_of_two_factor(const Dim& dim, int64_t limit);

}  // namespace winnow
