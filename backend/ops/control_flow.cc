// These have no kernel: executor/control_flow.cc runs their bodies.
#include "backend/ops/op.h"

namespace winnow {

void register_control_flow(OpTable& table) {
  table.add({.op = "If", .host_inputs = {0}, .exact = true});
  table.add({.op = "Loop", .host_inputs = {0, 1}, .exact = true});
  table.add({.op = "Scan", .first_opset = 8, .exact = true});
}

}  // namespace winnow
