#pragma once

#include "backend/ops/rows/axis.h"
#include "core/errors.h"
#include "graph/ir.h"

namespace winnow {

// One node, as OpDef::rows sees it. The rule gives each output its axes, and throws InvalidArgument
// where one row could reach another. An input that it does not read must be the same for any batch,
// so a rule that forgets an input refuses too much, and never too little.
class RowCall {
 public:
  virtual const Node& node() const = 0;

  int input_count() const { return static_cast<int>(node().inputs.size()); }
  int output_count() const { return static_cast<int>(node().outputs.size()); }
  bool has_input(int i) const { return i < input_count() && node().inputs[i] != kNoValue; }
  bool wants_output(int i) const { return i < output_count() && node().outputs[i] != kNoValue; }

  // Of an input whose elements are data. They may not be computed from the number of rows.
  virtual rows::Axes axes(int input) = 0;

  // For a rule that looks after the elements itself, as sizes or positions.
  virtual rows::Axes axes_alone(int input) = 0;

  // The elements of a small tensor of shape arithmetic, which may count rows.
  virtual bool has_sizes(int input) const = 0;
  virtual rows::Lengths sizes(int input) = 0;

  virtual std::optional<rows::Positions> positions(int input) const = 0;
  bool numbers_rows(int input) const;

  // Null unless the elements are the same in every run.
  virtual const Tensor* constant(int input) const = 0;
  Extents integers(int input) const;

  virtual DType output_type() const = 0;
  virtual void set_output(int output, rows::Axes axes) = 0;
  virtual void set_sizes(rows::Axes axes, rows::Lengths sizes) = 0;
  virtual void set_positions(rows::Axes axes, const rows::Positions& positions) = 0;

  // New symbols, for what is the same at any batch size but not known.
  virtual rows::Length some_length() = 0;
  virtual rows::Length some_integer() = 0;

  // The outputs' extents for one row, from the CPU kernel. None unless all other lengths are known.
  virtual std::optional<std::vector<Extents>> extents_for_one_row() = 0;

  // NumPy's rule.
  rows::Axes broadcast(rows::Axes a, rows::Axes b);

  // An integer as the length of an axis.
  rows::Axis axis_of_length(const rows::Length& integer);

 protected:
  ~RowCall() = default;
};

}  // namespace winnow
