#include "backend/ops/rows/axis.h"

#include <algorithm>
#include <iterator>

#include "core/errors.h"

namespace winnow::rows {

Length Length::of_symbol(int symbol) {
  Length length;
  length.symbols = {symbol};
  return length;
}

bool Length::counts_rows() const { return std::ranges::binary_search(symbols, kBatch); }
bool Length::is_positive() const { return factor > 0 && (is_known() || symbols.front() >= 0); }

Length operator*(const Length& a, const Length& b) {
  constexpr std::size_t kMaxSymbols = 64;  // Or squaring a size would double them at each node.
  Length product(checked_mul(a.factor, b.factor));
  if (product.factor != 0)
    std::ranges::merge(a.symbols, b.symbols, std::back_inserter(product.symbols));
  if (product.symbols.size() > kMaxSymbols) throw invalid("it multiplies too many lengths");
  return product;
}

std::optional<Length> divide(const Length& a, const Length& b) {
  if (b.factor <= 0 || a.factor % b.factor != 0 || !std::ranges::includes(a.symbols, b.symbols))
    return std::nullopt;
  Length quotient(a.factor / b.factor);
  std::ranges::set_difference(a.symbols, b.symbols, std::back_inserter(quotient.symbols));
  return quotient;
}

bool has_rows(std::span<const Axis> axes) { return std::ranges::any_of(axes, &Axis::has_rows); }

Axis merged(std::span<const Axis> axes) {
  Axis result;
  for (const Axis& axis : axes) {
    if (axis.has_rows()) result.outer = result.length * axis.outer;
    result.length = result.length * axis.length;
  }
  return result;
}

void expect_no_rows(const Axis& axis) {
  if (axis.has_rows()) throw invalid("it works across the batch's axis");
}

void expect_no_rows(std::span<const Axis> axes) {
  for (const Axis& axis : axes) expect_no_rows(axis);
}

Axis paired(const Axis& a, const Axis& b) {
  if ((a.has_rows() || b.has_rows()) && a != b)
    throw invalid("it pairs the batch's axis with another axis");
  return b.length.is_known() ? b : a;
}

}  // namespace winnow::rows
