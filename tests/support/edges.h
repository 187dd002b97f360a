#pragma once

#include "winnow/tensor.h"

namespace winnow::test {

// The values of a number or bool type at which arithmetic goes wrong, as a list: both zeros, NaNs
// and infinities, subnormals and halves; the least and greatest integers, and the type's width.
Tensor edge_values(DType type);

// A seeded choice among those.
Tensor random_edges(DType type, Extents extents, uint64_t seed = 1);

}  // namespace winnow::test
