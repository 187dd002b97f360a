#include "tests/backend/property/dynamic_steps.h"

#include <fmt/format.h>

namespace winnow::test::property {
namespace {

using enum DType;

// A list of one integer: an input, or shape arithmetic, which may be on a count on the device.
Wire varying_integer(Operands& o, int64_t reach) {
  if (o.dice.one_in(3)) return o.whole(kInt64, {{1}}, -reach, reach);
  GraphWriter& g = o.graph;
  const auto apply = [&](const char* op, const std::vector<Wire>& inputs, DType type = kInt64) {
    return g.node(op, inputs, type, {{1}});
  };
  const Wire length = g.sizes({o.dice.among(o.any(kAll, 1).shape)});
  Wire value = length;
  for (int64_t ops = o.dice.below(4); ops > 0; --ops) {
    const Wire number = g.list({o.dice.among({-2, -1, 1, 2, 3, 7})});
    const Wire other = o.dice.one_in(3) ? length : number;
    const int64_t kind = o.dice.below(8);
    if (kind == 0) {
      value = apply(o.dice.among({"Neg", "Abs"}), {value});
    } else if (kind == 1) {
      value = apply(o.dice.among({"Div", "Mod"}), {value, number});
    } else if (kind == 2) {
      const Wire holds =
          apply(o.dice.among({"Equal", "Less", "GreaterOrEqual"}), {value, number}, kBool);
      value = apply("Where", {holds, other, value});
    } else {
      value = apply(o.dice.among({"Add", "Sub", "Mul", "Min", "Max"}), {value, other});
    }
  }
  if (o.dice.one_in(3)) g.output(value, true);
  return value;
}

}  // namespace

void slice_by_value(Operands& o) {
  GraphWriter& g = o.graph;
  const Wire x = o.any(kAll, 1);
  const int64_t axis = o.dice.below(x.rank()), n = x.shape[axis].most;
  const int64_t step = o.dice.among({1, 1, 1, 2, -1});
  Wire start = g.list({step > 0 ? 0 : -1}), end = g.list({step > 0 ? n : -n - 1});
  (o.dice.one_in(3) ? start : end) = varying_integer(o, n + 1);
  o.keep(g.node("Slice", {x, start, end, g.list({axis}), g.list({step})}, x.type,
                spliced(x.shape, axis, axis + 1, {g.unknown(n)})));
}

// One side passes an outer value on, and the other makes a longer one.
void branch(Operands& o) {
  GraphWriter& g = o.graph;
  const Wire x = o.any(kAll, 1), y = o.like(x.type, x.shape);
  const Wire condition =
      g.node("Greater", {varying_integer(o, 2), g.list({o.dice.below(3)})}, kBool, {{1}});
  const std::string op = fmt::format(
      "If <then_branch = longer () => (joined) {{ joined = Concat <axis = 0> ({0}, {1}) }}, "
      "else_branch = same () => (kept) {{ kept = Identity ({0}) }}>",
      x.name, y.name);
  o.keep(g.node(op, {condition}, x.type, spliced(x.shape, 0, 1, {g.unknown(2 * x.shape[0].most)})));
}

// Each trip shuffles the carried value, which is also stacked.
void loop(Operands& o) {
  GraphWriter& g = o.graph;
  const Wire x = o.any(kAll, 1);
  const int64_t axis = o.dice.below(x.rank());
  const Wire order = o.indices(kInt64, {x.shape[axis]}, x.shape[axis]);
  const bool varies = o.dice.one_in(2);
  const Wire trips = varies ? o.whole(kInt64, {}, 1, 3) : g.constant({}, {3});
  const std::string op = fmt::format(
      "Loop <body = trip (int64 i, bool go, carried) => (bool on, next, row) {{ on = Identity (go) "
      "next = Gather <axis = {}> (carried, {}) row = Identity ({}) }}>",
      axis, order.name, o.dice.among({"carried", "next"}));
  const Lengths stacked = spliced(x.shape, 0, 0, {varies ? g.unknown(3) : Length{3}});
  for (const Wire& wire :
       g.node(op, {trips, Wire{}, x}, {{"", x.type, x.shape}, {"", x.type, stacked}}))
    o.keep(wire);
}

}  // namespace winnow::test::property
