// What each gather's definition shares with its scatter's.
#pragma once

#include "backend/ops/op.h"
#include "core/plans/indexing.h"

namespace winnow {

// Input 0 is the data and input 1 the indices.
struct Indexing {
  IndexPlan plan;
  Shape items_shape;  // Of a gather's output, or a scatter's updates.
};

Indexing index_along_axis(const OpCall& call);                     // Gather.
Indexing index_by_tuples(const OpCall& call, int64_t batch_dims);  // GatherND and ScatterND.
Indexing index_each_element(const OpCall& call);  // GatherElements and ScatterElements.

// For IndexInput::bounds.
Extents bound_of_axis(const Node& node, std::span<const Extents> inputs);
Extents bounds_of_tuples(const Node& node, std::span<const Extents> inputs);

// The tuned kernels move bytes, so they leave strings to the reference.
inline bool takes_reference(const CpuCall& call) {
  return call.wants_reference() || call.type(0) == DType::kString;
}

// Whether the shapes are equal. Throws SizeOnDevice where that depends on a count.
bool same_shape(std::span<const Dim> a, std::span<const Dim> b);

}  // namespace winnow
