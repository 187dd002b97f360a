#pragma once

#include "backend/executor/interpreter.h"

namespace winnow {

// Collects one value from each trip of a body, to join them along a new axis. It joins them in
// batches as they come, so that memory follows their bytes, which the host limit counts.
class TripStack {
 public:
  TripStack(const Step& owner, Interpreter& interpreter, int64_t axis, bool reversed = false)
      : owner_(owner), interpreter_(interpreter), axis_(axis), reversed_(reversed) {}

  bool empty() const { return trips_.empty() && batches_.empty(); }
  void push(Slot trip);

  // It must not be empty.
  Slot finish();

 private:
  Slot join(std::vector<Slot>& parts, bool are_batches);

  const Step& owner_;
  Interpreter& interpreter_;
  int64_t axis_;
  bool reversed_;
  std::vector<Slot> trips_;
  std::vector<Slot> batches_;
};

}  // namespace winnow
