// Arithmetic on sizes, for shape rules. Whatever a Dim cannot express, or the host cannot decide,
// throws SizeOnDevice; the executor then reads the counts back and runs the rule again with known
// sizes. So a rule written over Dim is always right, and waits only where it has to.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/dim.h"
#include "winnow/tensor.h"

namespace winnow {

// A signal to the executor, never seen by users.
struct SizeOnDevice {};

// The count in `slot` itself, which lies in [0, capacity].
Dim counted_dim(int32_t slot, int64_t capacity);

// These throw LimitExceeded where known sizes overflow.
Dim operator+(const Dim& a, const Dim& b);
Dim operator-(const Dim& a, const Dim& b);
Dim operator-(const Dim& a);
Dim operator*(const Dim& a, const Dim& b);
Dim operator/(const Dim& a, const Dim& b);  // Towards zero. `b` is not 0.
Dim ceil_div(const Dim& a, int64_t b);      // For a >= 0 and b > 0.
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
Dim clamp(const Dim& a, const Dim& low, const Dim& high);

// Whether the two are equal whatever the counts are. Never throws.
bool provably_equal(const Dim& a, const Dim& b);

// These answer only where every count gives the same answer.
bool operator==(const Dim& a, const Dim& b);
bool operator<(const Dim& a, const Dim& b);
inline bool operator>(const Dim& a, const Dim& b) { return b < a; }
inline bool operator<=(const Dim& a, const Dim& b) { return !(b < a); }
inline bool operator>=(const Dim& a, const Dim& b) { return !(a < b); }

using Shape = std::vector<Dim>;

Shape to_shape(const Extents& extents);
Extents to_extents(const Shape& shape);  // Throws SizeOnDevice unless all are known.
bool is_known(const Shape& shape);

Dim product(std::span<const Dim> dims);
Dim product(const Shape& shape, int first_axis, int end_axis);

// The most elements that the shape can have. Unlike product(), it takes any mix of counts.
int64_t capacity(const Shape& shape);

// Row-major, in elements.
Shape strides_of(const Shape& shape);

// NumPy's rule. Throws InvalidArgument where the shapes do not fit.
Shape broadcast(const Shape& a, const Shape& b);

// A tensor seen as [outer, length, inner] around one axis.
struct AxisSplit {
  Dim outer;
  Dim length;
  Dim inner;
};
AxisSplit split_at_axis(const Shape& shape, int axis);

// "7", or "<=100" for a size on the device. Lets fmt print a Dim.
std::string format_as(const Dim& dim);
std::string to_string(const Shape& shape);

}  // namespace winnow
