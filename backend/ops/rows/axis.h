// Shapes in terms of the number of rows in a batch, for proving that a graph keeps those apart.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace winnow::rows {

// A whole number times some symbols, such as 12 * batch * sequence.
struct Length {
  // Of a symbol. The others stand for numbers that are the same at any batch size: positive ones
  // for lengths, and negative ones for integers of any sign.
  static constexpr int kBatch = 0;

  Length(std::int64_t number = 1) : factor(number) {}
  static Length of_symbol(int symbol);

  bool is_known() const { return symbols.empty(); }
  bool counts_rows() const;
  bool is_positive() const;  // Unless a tensor is empty.
  bool operator==(const Length&) const = default;

  std::int64_t factor;
  std::vector<int> symbols;  // Sorted.
};

using Lengths = std::vector<Length>;

Length operator*(const Length& a, const Length& b);

// Only where the quotient is whole for all values of the symbols.
std::optional<Length> divide(const Length& a, const Length& b);

// An axis whose length counts rows is the batch's axis and others, merged: [outer, batch, inner].
struct Axis {
  Length length;
  Length outer = 1;

  bool has_rows() const { return length.counts_rows(); }
  bool operator==(const Axis&) const = default;
};

// At most one of a tensor's axes has rows. With none, it is the same for any batch.
using Axes = std::vector<Axis>;

// Indices of which each, in row r, is r * per_row plus something in [0, below). Exporters write
// x[arange(batch), i] so.
struct Positions {
  Length per_row = 0;
  Length below = 1;
  bool start_tuples = false;  // Then that holds only for the first along the last axis.
};

bool has_rows(std::span<const Axis> axes);

// The one axis that they become in row-major order.
Axis merged(std::span<const Axis> axes);

// For an axis along which an op combines or moves elements. Throws InvalidArgument if it has rows.
void expect_no_rows(const Axis& axis);
void expect_no_rows(std::span<const Axis> axes);

// Of two axes that an op pairs element by element. Throws unless each row meets itself.
Axis paired(const Axis& a, const Axis& b);

}  // namespace winnow::rows
