// What the ops' size rules are made of. Truth values are the Dims 0 and 1.
#pragma once

#include "backend/ops/op.h"

namespace winnow {

SizeTensor input_sizes(const OpCall& call, int input);

// Applies `combine` to one element of each input, and gives the last input's type. Shape arithmetic
// only broadcasts scalars.
SizeTensor combine_sizes(const OpCall& call, FunctionRef<Dim(const Shape&)> combine);

namespace sizes {

inline Dim add(const Dim& a, const Dim& b) { return a + b; }
inline Dim subtract(const Dim& a, const Dim& b) { return a - b; }
inline Dim multiply(const Dim& a, const Dim& b) { return a * b; }
inline Dim divide(const Dim& a, const Dim& b) { return a / b; }
inline Dim less(const Dim& a, const Dim& b) { return clamp(b - a, 0, 1); }
inline Dim greater(const Dim& a, const Dim& b) { return less(b, a); }
inline Dim at_most(const Dim& a, const Dim& b) { return 1 - less(b, a); }
inline Dim at_least(const Dim& a, const Dim& b) { return 1 - less(a, b); }
inline Dim equal(const Dim& a, const Dim& b) { return 1 - less(a, b) - less(b, a); }

using Binary = Dim (*)(const Dim&, const Dim&);

// From the left. There is at least one value.
Dim fold(Binary binary, const Shape& values);

}  // namespace sizes
}  // namespace winnow
