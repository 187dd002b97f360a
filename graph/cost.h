#pragma once

#include <cstdint>

namespace winnow {

// What a node gains on the GPU, beside the cost of taking its tensors there and back.
enum class Cost : std::uint8_t {
  kLight,    // About one pass over its tensors, which is less than their trip.
  kSelects,  // Ranks, suppresses, scans or follows indices: what winnow is for.
  kHeavy,    // Many operations for each element, as in a matrix product.
};

}  // namespace winnow
