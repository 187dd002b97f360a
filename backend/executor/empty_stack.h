// The stacked outputs of a body that makes no trip. They have no elements, but later nodes rely on
// their shapes, which exporters often leave undeclared.
#pragma once

#include "backend/executor/interpreter.h"

namespace winnow {

// The type and extents that one trip would give each of the body's outputs from `first` on.
// `inputs` are the body's, from `sample_of`.
std::vector<TensorType> foresee_trip(const Step& owner, std::vector<Value> inputs,
                                     std::size_t first, Interpreter& interpreter);

// What foresee_trip needs of a value: its outline, and its elements if it may be a shape.
Value sample_of(Slot& slot, const Step& owner, Interpreter& interpreter);

Tensor empty_stack(TensorType trip, int64_t axis);

}  // namespace winnow
