// Elementwise ops, and the arithmetic on shapes that exporters write with them.
#include <algorithm>

#include "backend/ops/rows/row_call.h"
#include "backend/ops/rows/rules.h"
#include "core/function_ref.h"

namespace winnow::rows {
namespace {

using Result = std::optional<Length>;

// `compute` gives nothing where its result is no Length.
void arithmetic(RowCall& call, FunctionRef<Result(const Lengths&)> compute) {
  if (is_floating(call.output_type())) return elementwise(call);
  for (int i = 0; i < call.input_count(); ++i)
    if (!call.has_sizes(i)) return elementwise(call);

  Axes axes;
  std::vector<Lengths> inputs;
  for (int i = 0; i < call.input_count(); ++i) {
    axes = call.broadcast(axes, call.axes_alone(i));
    inputs.push_back(call.sizes(i));
  }
  Lengths results(merged(axes).length.factor);
  for (const Lengths& input : inputs)
    if (input.size() != 1 && input.size() != results.size()) return elementwise(call);
  for (std::size_t at = 0; at < results.size(); ++at) {
    Lengths operands;
    for (const Lengths& input : inputs) operands.push_back(input[at % input.size()]);
    const Result result = compute(operands);
    if (!result && std::ranges::any_of(operands, &Length::counts_rows))
      throw invalid("it computes with the number of rows");
    results[at] = result ? *result : call.some_integer();
  }
  call.set_sizes(std::move(axes), std::move(results));
}

Result sum(const Length& a, const Length& b) {
  if (a == 0 || b == 0) return a == 0 ? b : a;
  if (a.symbols != b.symbols) return std::nullopt;
  Length total = a;
  total.factor = checked_add(a.factor, b.factor);
  return total.factor == 0 ? 0 : total;
}

// For an op that makes a length of two lengths.
Result or_some_length(const Result& exact, const Lengths& operands, RowCall& call) {
  const auto is_plain = [](const Length& x) { return x.is_positive() && !x.counts_rows(); };
  return exact || !std::ranges::all_of(operands, is_plain) ? exact : call.some_length();
}

// Where one of two operands numbers the rows, gives it to `combine`, with the other's position.
bool on_row_numbers(RowCall& call,
                    FunctionRef<std::optional<Positions>(const Positions&, int)> combine) {
  const int side = call.numbers_rows(0) ? 0 : 1;
  if (!call.numbers_rows(side)) return false;
  const Positions numbers = call.positions(side).value();
  const std::optional<Positions> result = combine(numbers, 1 - side);
  if (!result || numbers.below != 1 || numbers.start_tuples || call.numbers_rows(1 - side))
    throw invalid("it computes with the rows' numbers");
  call.set_positions(call.broadcast(call.axes_alone(side), call.axes(1 - side)), *result);
  return true;
}

}  // namespace

void elementwise(RowCall& call) {
  Axes axes;
  for (int i = 0; i < call.input_count(); ++i)
    if (call.has_input(i)) axes = call.broadcast(axes, call.axes(i));
  call.set_output(0, axes);
}

// TensorFlow's exporter slices shapes as floats.
void cast(RowCall& call) {
  const DType to = call.output_type();
  const bool holds_lengths = to == DType::kInt64 || to == DType::kInt32 || to == DType::kFloat32;
  if (to == DType::kInt64 && !call.has_sizes(0))
    if (const std::optional<Positions> positions = call.positions(0))
      return call.set_positions(call.axes_alone(0), *positions);
  if (!holds_lengths || !call.has_sizes(0)) return elementwise(call);
  call.set_sizes(call.axes_alone(0), call.sizes(0));
}

void abs(RowCall& call) {
  arithmetic(call, [](const Lengths& x) -> Result {
    if (x[0].is_known()) return x[0] * (x[0].factor < 0 ? -1 : 1);
    return x[0].is_positive() ? Result(x[0]) : std::nullopt;
  });
}

void add(RowCall& call) {
  const auto shift = [&](const Positions& numbers, int other) -> std::optional<Positions> {
    const std::optional<Positions> within_row = call.positions(other);
    if (!within_row) return std::nullopt;
    return Positions{numbers.per_row, within_row->below};
  };
  if (on_row_numbers(call, shift)) return;
  arithmetic(call, [&](const Lengths& x) { return or_some_length(sum(x[0], x[1]), x, call); });
}

void subtract(RowCall& call) {
  arithmetic(call, [](const Lengths& x) { return sum(x[0], x[1] * -1); });
}

void multiply(RowCall& call) {
  const auto scale = [&](const Positions& numbers, int other) -> std::optional<Positions> {
    const Lengths factors = call.sizes(other);
    if (factors.size() != 1 || !factors[0].is_positive()) return std::nullopt;
    return Positions{numbers.per_row * factors[0]};
  };
  if (on_row_numbers(call, scale)) return;
  arithmetic(call, [](const Lengths& x) -> Result { return x[0] * x[1]; });
}

void quotient(RowCall& call) {
  arithmetic(call, [&](const Lengths& x) -> Result {
    if (x[0].is_known() && x[1].is_known() && x[1].factor > 0) return x[0].factor / x[1].factor;
    return or_some_length(divide(x[0], x[1]), x, call);
  });
}

void equal(RowCall& call) {
  arithmetic(call, [](const Lengths& x) -> Result {
    const auto is_below = [](const Length& a, const Length& b) {
      return a.is_known() && a.factor < 0 && b.is_positive();
    };
    if (x[0] == x[1]) return 1;
    if (x[0].is_known() && x[1].is_known()) return 0;
    return is_below(x[0], x[1]) || is_below(x[1], x[0]) ? Result(0) : std::nullopt;
  });
}

void where(RowCall& call) {
  arithmetic(call, [](const Lengths& x) -> Result {
    if (x[0].is_known()) return x[0].factor != 0 ? x[1] : x[2];
    return x[1] == x[2] ? Result(x[1]) : std::nullopt;
  });
}

void shape(RowCall& call) {
  const Axes x = call.axes_alone(0);
  const auto bound = [rank = std::ssize(x)](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  Lengths lengths;
  const int64_t end = bound(call.node().integer("end", std::ssize(x)));
  for (int64_t axis = bound(call.node().integer("start", 0)); axis < end; ++axis)
    lengths.push_back(x[axis].length);
  call.set_sizes({{std::ssize(lengths)}}, lengths);
}

void size(RowCall& call) { call.set_sizes({}, {merged(call.axes_alone(0)).length}); }

void constant_of_shape(RowCall& call) {
  Axes axes;
  for (const Length& length : call.sizes(0)) axes.push_back(call.axis_of_length(length));
  call.set_output(0, axes);
}

void range(RowCall& call) {
  const auto is = [&](int input, int64_t number) {
    return call.has_sizes(input) && call.sizes(input) == Lengths{number};
  };
  if (is(0, 0) && is(2, 1) && call.has_sizes(1)) {
    const Axis axis = call.axis_of_length(call.sizes(1).at(0));
    if (axis.length == Length::of_symbol(Length::kBatch)) return call.set_positions({axis}, {1});
    if (!axis.has_rows()) return call.set_positions({axis}, {0, axis.length});
  }
  for (int i = 0; i < call.input_count(); ++i) expect_no_rows(call.axes(i));
  call.set_output(0, {{call.some_length()}});
}

}  // namespace winnow::rows
