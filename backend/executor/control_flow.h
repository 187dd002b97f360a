#pragma once

#include "backend/executor/interpreter.h"

namespace winnow {

// Runs an If, Loop or Scan node. Conditions and stacked outputs go through the host; everything
// else stays wherever the body's nodes put it.
void run_control_flow(const Step& step, Interpreter& interpreter);

void run_scan(const Step& step, Interpreter& interpreter);

// One value from each trip of a body, joined along a new axis. With no trips, the body's
// declaration of `output` gives the type and shape.
Slot stack_trips(std::span<Slot> trips, ValueId output, int64_t axis, const Step& step,
                 Interpreter& interpreter);

}  // namespace winnow
