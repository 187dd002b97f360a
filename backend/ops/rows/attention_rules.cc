#include "backend/ops/rows/row_call.h"
#include "backend/ops/rows/rules.h"

namespace winnow::rows {
namespace {

// Pairs the first axis of an input, if it is there, with the batch. It may also be of length 1.
Axis with_samples_of(RowCall& call, int input, const Axis& batch) {
  if (!call.has_input(input)) return batch;
  const Axes axes = call.axes(input);
  if (axes.empty()) return batch;
  expect_no_rows(std::span(axes).subspan(1));
  return axes[0] == Axis{} ? batch : paired(batch, axes[0]);
}

}  // namespace

void attend(RowCall& call) {
  constexpr int kKeys = 1, kValues = 2, kLengths = 6;
  Axes y = call.axes(0);
  for (int input = 0; input <= kLengths; ++input) y.at(0) = with_samples_of(call, input, y.at(0));
  y.at(3) = call.axes(kValues).at(3);
  call.set_output(0, y);
  y[3] = call.has_input(kLengths) ? Axis{call.some_length()} : call.axes(kKeys).at(2);
  if (call.wants_output(1)) call.set_output(1, y);
}

void rotary(RowCall& call) {
  Axes y = call.axes(0);
  if (call.axes(1).size() < 2) expect_no_rows(call.axes(1));
  for (const int input : {0, 1}) y.at(0) = with_samples_of(call, input, y.at(0));
  call.set_output(0, y);
}

}  // namespace winnow::rows
