#pragma once

#include "backend/ops/op.h"

namespace winnow {

// The lengths that a Shape node selects.
Shape shape_output(const Node& node, const Shape& input);

}  // namespace winnow
