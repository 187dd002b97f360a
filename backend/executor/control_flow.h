#pragma once

#include "backend/executor/interpreter.h"

namespace winnow {

// Runs an If, Loop or Scan node. It reads conditions and trip counts; everything else stays
// wherever the body's nodes put it.
void run_control_flow(const Step& step, Interpreter& interpreter);

void run_scan(const Step& step, Interpreter& interpreter);

}  // namespace winnow
