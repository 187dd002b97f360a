#include "tests/backend/property/operands.h"

#include <algorithm>
#include <bit>

#include "core/elements.h"
#include "tests/support/edges.h"
#include "tests/support/harness.h"

namespace winnow::test::property {
namespace {

using enum DType;

// A result may be this many times larger than an input, and still be used again.
constexpr int64_t kMostGrowth = 4;

Tensor draw_portable(Dice& dice, DType type, const Extents& extents) {
  if (type == kBool) return random_bits(type, extents, dice.bits());
  const int64_t most = dice.among({1, 3, 9});
  return random_whole(type, extents, -most, most, dice.bits());
}

Tensor draw_any(Dice& dice, DType type, const Extents& extents) {
  const uint64_t seed = dice.bits();
  const int64_t kind = dice.below(12), all_the_same = dice.below(2);
  if (kind == 0) return random_whole(type, extents, all_the_same, all_the_same, seed);
  if (kind <= 2) return random_edges(type, extents, seed);
  if (kind <= 5 || type == kBool) return random_bits(type, extents, seed);
  if (kind <= 8 && is_floating(type)) return random_real(type, extents, -4, 4, seed);
  return random_whole(type, extents, -2, 2, seed);
}

}  // namespace

DType Operands::type_among(const DTypes& types) {
  DTypes common;
  for (const DType type : {kFloat32, kFloat64, kInt32, kInt64, kBool})
    if (std::ranges::count(types, type) > 0) common.push_back(type);
  return dice.among(!common.empty() && (style.portable || dice.one_in(3)) ? common : types);
}

Lengths Operands::shape(int64_t rank, int64_t most_elements) {
  Lengths result;
  for (int64_t room = most_elements; std::ssize(result) < rank;) {
    // Most boundaries between regimes lie at a power of two.
    const int64_t near_power =
        (int64_t{1} << dice.between(2, std::bit_width<uint64_t>(room) + 1)) / 2 +
        dice.between(-1, 1);
    const int64_t length =
        dice.one_in(25) ? 0
                        : std::min(room, dice.among({int64_t{1}, dice.between(2, 5),
                                                     dice.between(2, 9), near_power, near_power}));
    room /= std::max<int64_t>(length, 1);
    result.insert(result.begin() + dice.below(std::ssize(result) + 1), {length});
  }
  return result;
}

Wire Operands::input(DType type, const Lengths& shape) {
  return graph.input(type, shape, style.portable ? draw_portable : draw_any);
}

Wire Operands::whole(DType type, const Lengths& shape, int64_t low, int64_t high) {
  return graph.input(type, shape, [=](Dice& dice, DType element, const Extents& extents) {
    return random_whole(element, extents, low, high, dice.bits());
  });
}

Wire Operands::any(const DTypes& types, int64_t least_rank) {
  std::vector<Wire> fitting;
  for (const Wire& wire : results_)
    if (wire.rank() >= least_rank && wire.rank() <= 5 &&
        most_elements(wire.shape) <= kMostGrowth * style.elements)
      fitting.push_back(wire);
  if (fitting.empty() || dice.one_in(12)) {
    const int64_t rank = std::max(least_rank, dice.among<int64_t>({0, 1, 1, 2, 2, 2, 3, 3, 4}));
    Lengths lengths = shape(rank, dice.one_in(4) ? style.elements : style.elements / 8);
    if (style.as_served && rank > 0) {
      Length& length = lengths[dice.below(rank)];
      length = graph.free_length(length.most);
    }
    return input(type_among(types), lengths);
  }
  const Wire wire = dice.one_in(3) ? dice.among(fitting) : fitting.back();
  return std::ranges::count(types, wire.type) > 0 ? wire : graph.cast(wire, type_among(types));
}

Wire Operands::filled(const Wire& x) {
  if (!style.portable) return x;
  Lengths shape = x.shape;
  Extents pads(2 * shape.size(), 0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Length& length = shape[axis];
    if (length.is_known() && length.most > 0) continue;
    pads[axis] = 1;
    length = length.is_known() ? Length{1} : graph.unknown(length.most + 1);
  }
  return shape == x.shape ? x : graph.node("Pad", {x, graph.list(pads)}, x.type, shape);
}

Wire Operands::like(DType type, const Lengths& shape) {
  for (const Wire& wire : results_)
    if (wire.shape == shape && dice.one_in(2)) return graph.cast(wire, type);
  return input(type, shape);
}

Wire Operands::broadcasting(DType type, Lengths& shape) {
  if (dice.one_in(3)) return like(type, shape);
  const bool adds_axis = dice.one_in(8);
  if (adds_axis) shape.insert(shape.begin(), {1});
  const int64_t skipped = adds_axis ? 0 : dice.below(std::ssize(shape) + 1);
  Lengths own;
  for (Length& length : std::span(shape).subspan(skipped)) {
    const bool stretches = length == Length{1} && dice.one_in(4);
    if (stretches) length = {dice.between(2, 3)};
    own.push_back(!stretches && dice.one_in(3) ? Length{1} : length);
  }
  return like(type, own);
}

Wire Operands::indices(DType type, const Lengths& shape, const Length& length) {
  const bool may_be_bad = !style.portable;
  const auto draw = [=](Dice& dice, DType element, const Extents& extents) {
    const int64_t reach =
        std::max<int64_t>(dice.one_in(4) ? std::min<int64_t>(length.most, 2) : length.most, 1);
    Tensor drawn = random_whole(element, extents, -reach, reach - 1, dice.bits());
    for (int bad = may_be_bad && drawn.size() > 0 && dice.one_in(25) ? 2 : 0; bad > 0; --bad) {
      const int64_t index = dice.among({length.most, -length.most - 1, int64_t{INT32_MIN}});
      copy_elements(random_whole(element, {}, index, index), 0, drawn, dice.below(drawn.size()), 1);
    }
    return drawn;
  };
  Wire wire;
  if (most_elements(shape) <= 16 && std::ranges::all_of(shape, &Length::is_known) &&
      dice.one_in(3)) {
    Extents extents;
    for (const Length& axis : shape) extents.push_back(axis.most);
    wire = graph.cast(graph.constant(extents, to_int64s(draw(dice, kInt64, extents))), type);
  } else {
    wire = graph.input(type, shape, draw);
  }
  if (length.is_known()) return wire;
  Wire count = graph.node("Squeeze", {graph.sizes({length})}, kInt64, {});
  if (style.portable || !dice.one_in(4))
    count = graph.node("Max", {count, graph.constant({}, {1})}, kInt64, {});
  return graph.node("Mod", {wire, graph.cast(count, type)}, type, shape);
}

void Operands::keep(const Wire& wire) { results_.push_back(wire); }

RandomGraph Operands::finish() && {
  for (const Wire& wire : results_)
    if (!graph.is_read(wire) || dice.one_in(4)) graph.output(wire, true);
  if (style.as_served) {
    const Wire table = input(kInt64, {{2}});
    graph.output(graph.node("Gather", {table, graph.index_input()}, kInt64, {}), true);
  }
  return std::move(graph).finish();
}

}  // namespace winnow::test::property
