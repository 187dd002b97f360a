#pragma once

#include <span>

#include "core/plans/nms.h"

namespace winnow {

// Fills `order` with the places of fewer than 2^31 boxes, so that boxes which lie close together
// mostly come close together.
void order_by_position(std::span<const Box> boxes, std::span<uint64_t> order);

}  // namespace winnow
