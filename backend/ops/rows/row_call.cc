#include "backend/ops/rows/row_call.h"

#include "core/elements.h"

namespace winnow {

using rows::Axes;
using rows::Axis;

Extents RowCall::integers(int input) const {
  const Tensor* tensor = constant(input);
  if (tensor == nullptr) throw invalid("its input {} is not known before the run", input);
  return to_int64s(*tensor);
}

bool RowCall::numbers_rows(int input) const {
  const std::optional<rows::Positions> known = positions(input);
  return known && known->per_row != 0;
}

Axes RowCall::broadcast(Axes a, Axes b) {
  if (a.size() < b.size()) a.swap(b);
  b.insert(b.begin(), a.size() - b.size(), Axis{});
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (b[i].length == 1 || a[i] == b[i]) continue;
    if (a[i].length == 1) {
      a[i] = b[i];
    } else if (a[i] = paired(a[i], b[i]); !a[i].length.is_known()) {
      a[i] = {some_length()};  // Of two symbols, either could be 1.
    }
  }
  return a;
}

Axis RowCall::axis_of_length(const rows::Length& integer) {
  if (integer.is_positive() || integer == 0) return {integer};
  expect_no_rows(Axis{integer});
  return {some_length()};
}

}  // namespace winnow
