#pragma once

#include "backend/executor/interpreter.h"

namespace winnow {

// One value from each trip of a body, joined along a new axis, on the device if any of them is
// there. With no trips, the body's declaration of `output` gives the type and shape.
Slot stack_trips(std::span<Slot> trips, ValueId output, int64_t axis, const Step& step,
                 Interpreter& interpreter);

}  // namespace winnow
