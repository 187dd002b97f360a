// One function for each kind of step. Each adds an op with random attributes and operands.
#include <fmt/ranges.h>

#include <algorithm>

#include "core/dispatch.h"
#include "tests/backend/property/dynamic_steps.h"

namespace winnow::test::property {
namespace {

using enum DType;
using fmt::format;

struct OpOnTypes {
  const char* op;
  DTypes types;
  bool gives_bool = false;
  bool portable = true;
};

OpOnTypes choose(Operands& o, const std::vector<OpOnTypes>& ops) {
  for (;;)
    if (OpOnTypes op = o.dice.among(ops); op.portable || !o.style.portable) return op;
}

// Either spelling of an axis.
int64_t spelled(Operands& o, int64_t axis, const Wire& x) {
  return o.dice.one_in(2) ? axis : axis - x.rank();
}

// `most`, which stays unknown if `from` is.
Length derived(Operands& o, const Length& from, int64_t most) {
  return from.is_known() ? Length{most} : o.graph.unknown(most);
}

void add(Operands& o, const std::string& op, const std::vector<Wire>& inputs, Lengths shape) {
  o.keep(o.graph.node(op, inputs, inputs.front().type, std::move(shape)));
}

void unary(Operands& o) {
  static const std::vector<OpOnTypes> kOps = {{"Not", {kBool}},
                                              {"BitwiseNot", kIntegers},
                                              {"Neg", kFloats + kSigned},
                                              {"Abs", kNumbers},
                                              {"Sign", kNumbers},
                                              {"Relu", kFloats + kSigned},
                                              {"Floor", kFloats},
                                              {"Round", kReals},
                                              {"IsNaN", kFloats, true},
                                              {"IsInf", kFloats, true},
                                              {"Sqrt", kFloats, false, false},
                                              {"LeakyRelu <alpha = 0.25>", kFloats},
                                              {"Identity", kAll}};
  const OpOnTypes op = choose(o, kOps);
  const Wire x = o.any(op.types);
  o.keep(o.graph.node(op.op, {x}, op.gives_bool ? kBool : x.type, x.shape));
}

void binary(Operands& o) {
  static const std::vector<OpOnTypes> kOps = {
      {"Equal", kAll, true},
      {"Less", kNumbers, true},
      {"Greater", kNumbers, true},
      {"LessOrEqual", kNumbers, true},
      {"GreaterOrEqual", kNumbers, true},
      {"And", {kBool}},
      {"Or", {kBool}},
      {"Xor", {kBool}},
      {"BitwiseAnd", kIntegers},
      {"BitwiseOr", kIntegers},
      {"BitwiseXor", kIntegers},
      {"BitShift <direction = \"LEFT\">", kUnsigned, false, false},
      {"BitShift <direction = \"RIGHT\">", kUnsigned, false, false},
      {"Add", kNumbers},
      {"Sub", kNumbers},
      {"Mul", kNumbers},
      {"Min", kNumbers},
      {"Max", kNumbers},
      {"Div", kNumbers, false, false},
      {"Mod", kIntegers},
      {"Mod <fmod = 1>", kFloats, false, false}};
  const OpOnTypes op = choose(o, kOps);
  Wire a = o.any(op.types);
  if (std::string_view(op.op) == "Mod") a = o.filled(a);
  Lengths shape = a.shape;
  Wire b = o.broadcasting(a.type, shape);
  if (o.dice.one_in(2)) std::swap(a, b);
  o.keep(o.graph.node(op.op, {a, b}, op.gives_bool ? kBool : a.type, shape));
}

void where(Operands& o) {
  const Wire x = o.any(kAll);
  Lengths shape = x.shape;
  const Wire condition = o.broadcasting(kBool, shape), y = o.broadcasting(x.type, shape);
  o.keep(o.graph.node("Where", {condition, x, y}, x.type, shape));
}

void cast(Operands& o) {
  const Wire x = o.any(kAll);
  const DType type = o.type_among(kAll);
  o.keep(o.graph.node(format("Cast <to = {}>", static_cast<int>(type)), {x}, type, x.shape));
}

void clip(Operands& o) {
  const Wire x = o.any(kNumbers);
  add(o, "Clip", {x, o.dice.one_in(3) ? Wire{} : o.like(x.type, {}), o.like(x.type, {})}, x.shape);
}

int64_t sliced_length(int64_t length, int64_t start, int64_t end, int64_t step) {
  if (length == 0) return 0;
  const int64_t last = step > 0 ? length : length - 1;
  const int64_t from = std::clamp<int64_t>(start < 0 ? start + length : start, 0, last);
  const int64_t to = std::clamp<int64_t>(end < 0 ? end + length : end, step > 0 ? 0 : -1, last);
  return std::max<int64_t>(0, (to - from + step + (step > 0 ? -1 : 1)) / step);
}

void slice(Operands& o) {
  const Wire x = o.any(kAll, 1);
  Lengths shape = x.shape;
  Extents starts, ends, axes, steps;
  const int64_t certain = o.dice.below(x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis != certain && !o.dice.one_in(3)) continue;
    const int64_t n = shape[axis].most, step = o.dice.among({1, 1, 1, -1, -1, 2, -2, 3});
    int64_t low = o.dice.among<int64_t>({0, 1, INT64_MIN, o.dice.between(-n - 1, n / 2)});
    int64_t high = o.dice.among<int64_t>({-1, n, INT64_MAX, o.dice.between(n / 2, n + 1)});
    if (step < 0) std::swap(low, high);
    starts.push_back(low);
    ends.push_back(high);
    axes.push_back(spelled(o, axis, x));
    steps.push_back(step);
    shape[axis] =
        shape[axis].is_known() ? Length{sliced_length(n, low, high, step)} : o.graph.unknown(n);
  }
  GraphWriter& g = o.graph;
  add(o, "Slice", {x, g.list(starts), g.list(ends), g.list(axes), g.list(steps)}, shape);
}

void transpose(Operands& o) {
  const Wire x = o.any(kAll, 2);
  Extents order;
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    order.insert(order.begin() + o.dice.below(axis + 1), axis);
  Lengths shape;
  for (const int64_t axis : order) shape.push_back(x.shape[axis]);
  add(o, format("Transpose <perm = {}>", order), {x}, shape);
}

Length flat_length(Operands& o, const Lengths& shape) {
  if (shape.size() == 1) return shape.front();
  const int64_t most = most_elements(shape);
  return std::ranges::all_of(shape, &Length::is_known) ? Length{most} : o.graph.unknown(most);
}

void reshape(Operands& o) {
  const Wire x = o.any(kAll);
  const int64_t axis = o.dice.below(x.rank() + 1);
  if (o.dice.one_in(3))
    return add(o, "Unsqueeze", {x, o.graph.list({axis})}, spliced(x.shape, axis, axis, {{1}}));
  if (o.dice.one_in(2))
    return add(o, "Reshape", {x, o.graph.list({-1})}, {flat_length(o, x.shape)});
  add(o, format("Flatten <axis = {}>", axis), {x},
      {flat_length(o, spliced(x.shape, axis, x.rank(), {})),
       flat_length(o, spliced(x.shape, 0, axis, {}))});
}

void repeat(Operands& o) {
  const Wire x = o.any(kAll, 1);
  Lengths shape = x.shape;
  if (o.dice.one_in(2)) {
    shape.insert(shape.begin(), {1});
    for (Length& length : shape)
      if (length == Length{1}) length = {o.dice.between(1, 3)};
    return add(o, "Expand", {x, o.graph.sizes(shape)}, shape);
  }
  Extents repeats(x.rank(), 1);
  const int64_t axis = o.dice.below(x.rank());
  repeats[axis] = o.dice.between(1, 3);
  shape[axis] = derived(o, shape[axis], shape[axis].most * repeats[axis]);
  add(o, "Tile", {x, o.graph.list(repeats)}, shape);
}

void concat(Operands& o) {
  std::vector<Wire> parts = {o.any(kAll, 1)};
  const Wire x = parts.front();
  const int64_t axis = o.dice.below(x.rank());
  Lengths shape = x.shape;
  int64_t total = shape[axis].most;
  for (int64_t more = o.dice.between(1, 2); more > 0; --more) {
    shape[axis] = o.dice.one_in(2) ? x.shape[axis] : Length{o.dice.below(4)};
    parts.push_back(o.like(x.type, shape));
    total += shape[axis].most;
  }
  shape[axis] = derived(o, x.shape[axis], total);
  add(o, format("Concat <axis = {}>", spelled(o, axis, x)), parts, shape);
}

void split(Operands& o) {
  const Wire x = o.any(kAll, 1);
  const int64_t axis = o.dice.below(x.rank()), n = x.shape[axis].most, first = o.dice.below(n + 1);
  if (!x.shape[axis].is_known()) return add(o, "Identity", {x}, x.shape);
  const auto part = [&](int64_t length) {
    return Wire{"", x.type, spliced(x.shape, axis, axis + 1, {{length}})};
  };
  for (const Wire& wire :
       o.graph.node(format("Split <axis = {}>", axis), {x, o.graph.list({first, n - first})},
                    {part(first), part(n - first)}))
    o.keep(wire);
}

void pad(Operands& o) {
  const Wire x = o.any(kAll, 1);
  const int64_t axis = o.dice.below(x.rank());
  const Length length = x.shape[axis];
  const bool is_plain = o.style.portable || length.most < 2 || o.dice.one_in(2);
  const int64_t before = o.dice.between(o.style.portable || length.most < 2 ? 0 : -1, 3),
                after = o.dice.below(4);
  add(o,
      format("Pad <mode = \"{}\">",
             is_plain ? "constant" : o.dice.among({"edge", "reflect", "wrap"})),
      {x, o.graph.list({before, after}), o.like(x.type, {}), o.graph.list({axis})},
      spliced(x.shape, axis, axis + 1, {derived(o, length, length.most + before + after)}));
}

// The ops that make data of a shape.
void from_shape(Operands& o) {
  const Wire x = o.any(kAll, 1);
  GraphWriter& g = o.graph;
  const Wire shape = g.node("Shape", {x}, kInt64, {{x.rank()}});
  if (o.dice.one_in(3)) return o.keep(shape);
  if (o.dice.one_in(2))
    return o.keep(g.node("ConstantOfShape <value = int32[1] {2}>", {shape}, kInt32, x.shape));
  const int64_t axis = o.dice.below(x.rank());
  const Wire limit = g.node("Gather", {shape, g.constant({}, {axis})}, kInt64, {});
  add(o, "Range", {g.constant({}, {0}), limit, g.constant({}, {1})}, {x.shape[axis]});
}

void pattern(Operands& o) {
  if (o.dice.one_in(2)) {
    const Wire x = o.any(kAll, 2);
    return add(o, format("Trilu <upper = {}>", o.dice.below(2)),
               {x, o.graph.constant({}, {o.dice.between(-2, 2)})}, x.shape);
  }
  const Wire x = o.filled(o.any({kInt64, kInt32}, o.style.portable ? 1 : 0));
  const int64_t axis = o.dice.below(x.rank() + 1), depth = o.dice.between(1, 3);
  const Wire values = o.like(o.type_among(kReals + kIntegers), {{2}});
  o.keep(o.graph.node(format("OneHot <axis = {}>", axis),
                      {x, o.graph.constant({}, {depth}), values}, values.type,
                      spliced(x.shape, axis, axis, {{depth}})));
}

// Lengths for indices whose every element picks `row` elements.
Lengths picks(Operands& o, int64_t rank, int64_t row) {
  return o.shape(rank, std::max<int64_t>(1, o.style.elements / std::max<int64_t>(row, 1)));
}

void gather(Operands& o) {
  const Wire x = o.any(kAll, 1);
  const int64_t axis = o.dice.below(x.rank());
  const Lengths shape =
      picks(o, o.dice.below(3), most_elements(spliced(x.shape, axis, axis + 1, {})));
  add(o, format("Gather <axis = {}>", spelled(o, axis, x)),
      {x, o.indices(o.dice.among({kInt32, kInt64}), shape, x.shape[axis])},
      spliced(x.shape, axis, axis + 1, shape));
}

const char* reduction(Operands& o, const Wire& x) {
  if (o.style.portable && x.type == kBool) return "none";
  return o.dice.among({"none", "none", "add", "mul", "min", "max"});
}

void index_elements(Operands& o) {
  const Wire x = o.any(kAll, 1);
  const int64_t axis = o.dice.below(x.rank());
  Lengths shape = x.shape;
  shape[axis] = picks(o, 1, most_elements(spliced(shape, axis, axis + 1, {}))).front();
  for (Length& length : shape)
    if (length.is_known() && length.most > 1 && o.dice.one_in(6)) --length.most;
  const Wire indices = o.indices(o.dice.among({kInt32, kInt64}), shape, x.shape[axis]);
  if (o.dice.one_in(2))
    return add(o, format("GatherElements <axis = {}>", spelled(o, axis, x)), {x, indices}, shape);
  add(o,
      format("ScatterElements <axis = {}, reduction = \"{}\">", spelled(o, axis, x),
             reduction(o, x)),
      {x, indices, o.like(x.type, shape)}, x.shape);
}

// A GatherND or a ScatterND.
void use_tuples(Operands& o, const Wire& x, const Wire& tuples, int64_t batch_dims = 0) {
  const int64_t depth = tuples.shape.back().most;
  const Lengths items =
      spliced(x.shape, 0, batch_dims + depth, {tuples.shape.begin(), tuples.shape.end() - 1});
  if (batch_dims > 0 || o.dice.one_in(2))
    return add(o, format("GatherND <batch_dims = {}>", batch_dims), {x, tuples}, items);
  add(o, format("ScatterND <reduction = \"{}\">", reduction(o, x)),
      {x, tuples, o.like(x.type, items)}, x.shape);
}

void index_tuples(Operands& o) {
  const Wire x = o.any(kAll, 1);
  const int64_t batch = o.dice.one_in(3) ? o.dice.below(x.rank()) : 0;
  const int64_t depth = o.dice.between(1, x.rank() - batch);
  Lengths shape =
      picks(o, o.dice.below(3), most_elements(spliced(x.shape, batch, batch + depth, {})));
  shape.insert(shape.begin(), x.shape.begin(), x.shape.begin() + batch);
  shape.push_back({1});
  std::vector<Wire> columns;
  for (int64_t k = 0; k < depth; ++k)
    columns.push_back(o.indices(kInt64, shape, x.shape[batch + k]));
  shape.back() = {depth};
  use_tuples(
      o, x,
      depth == 1 ? columns.front() : o.graph.node("Concat <axis = -1>", columns, kInt64, shape),
      batch);
}

void top_k(Operands& o) {
  const Wire x = o.filled(o.any(kReals + kIntegers, 1));
  const int64_t axis = o.dice.one_in(2) ? x.rank() - 1 : o.dice.below(x.rank());
  const Length length = x.shape[axis];
  const int64_t wanted = std::min(
      length.most,
      o.dice.among<int64_t>({1, o.dice.below(9), o.dice.below(length.most + 1), length.most}));
  const bool varies = o.dice.one_in(6);
  Wire k = varies ? o.whole(kInt64, {{1}}, std::max<int64_t>(wanted - 2, 0), wanted)
                  : o.graph.list({wanted});
  if (!length.is_known()) k = o.graph.node("Min", {k, o.graph.sizes({length})}, kInt64, {{1}});
  const Lengths shape = spliced(x.shape, axis, axis + 1,
                                {varies ? o.graph.unknown(wanted) : derived(o, length, wanted)});
  const std::vector<Wire> top =
      o.graph.node(format("TopK <axis = {}, largest = {}, sorted = {}>", spelled(o, axis, x),
                          o.dice.below(2), o.style.portable ? 1 : o.dice.below(2)),
                   {x, k}, {{"", x.type, shape}, {"", kInt64, shape}});
  o.keep(top[1]);
  o.keep(top[0]);
  if (o.dice.one_in(3))
    add(o, format("GatherElements <axis = {}>", axis),
        {o.like(o.type_among(kAll), x.shape), top[1]}, shape);
}

void suppress(Operands& o) {
  GraphWriter& g = o.graph;
  Wire scores = o.any({kFloat32}, 1);
  if (scores.rank() == 1 || scores.rank() == 2) {
    const Extents axes = scores.rank() == 1 ? Extents{0, 1} : Extents{0};
    scores = g.node("Unsqueeze", {scores, g.list(axes)}, kFloat32,
                    spliced(scores.shape, 0, 0, Lengths(axes.size(), {1})));
  }
  // Each list takes a whole block, which is slow to simulate.
  if (scores.rank() != 3 || scores.shape[2].most > 4096 ||
      scores.shape[0].most * scores.shape[1].most > 20)
    scores = o.like(kFloat32,
                    {{o.dice.between(1, 2)}, {o.dice.between(1, 3)}, {o.dice.between(1, 150)}});
  const Lengths box_shape = {scores.shape[0], scores.shape[2], {4}};
  // Boxes on a small grid overlap often, and meet thresholds exactly.
  const Wire boxes = !o.style.portable && o.dice.one_in(4)
                         ? o.like(kFloat32, box_shape)
                         : o.whole(kFloat32, box_shape, 0, o.dice.among({3, 8}));
  const int64_t limit = o.dice.among<int64_t>({0, 1, 3, 20, 100, INT64_MAX, INT64_MAX});
  const Length count = g.unknown(scores.shape[0].most * scores.shape[1].most *
                                 std::min(limit, scores.shape[2].most));
  const Wire kept = g.node(
      format("NonMaxSuppression <center_point_box = {}>", o.dice.below(2)),
      {boxes, scores,
       o.dice.one_in(6) ? o.whole(kInt64, {{1}}, 0, std::min<int64_t>(limit, 9)) : g.list({limit}),
       g.real(o.dice.among({0.0f, 0.25f, 0.5f, 1.0f})),
       o.dice.one_in(2)   ? Wire{}
       : o.dice.one_in(4) ? o.like(kFloat32, {})
                          : g.real(o.dice.among({-1.0f, 0.0f, 1.0f}))},
      kInt64, {count, {3}});
  o.keep(kept);
  if (o.dice.one_in(3)) return use_tuples(o, scores, kept);
  if (o.dice.one_in(2))
    use_tuples(o, boxes, g.node("Gather <axis = 1>", {kept, g.list({0, 2})}, kInt64, {count, {2}}));
}

void nonzero(Operands& o) {
  const Wire x = o.any(kAll, 1);
  const Length count = o.graph.unknown(most_elements(x.shape));
  const Wire found = o.graph.node("NonZero", {x}, kInt64, {{x.rank()}, count});
  o.keep(found);
  if (o.dice.one_in(3)) return;
  const Wire tuples = o.graph.node("Transpose", {found}, kInt64, {count, {x.rank()}});
  use_tuples(o,
             o.like(o.type_among(kAll), o.dice.one_in(2) ? x.shape
                                                         : spliced(x.shape, x.rank(), x.rank(),
                                                                   {{o.dice.between(1, 4)}})),
             tuples);
}

void compress(Operands& o) {
  const Wire x = o.any(kReals + kIntegers + DTypes{kBool}, 1);
  const int64_t axis = o.dice.below(x.rank());
  const Wire mask = o.like(kBool, {x.shape[axis]});
  add(o, format("Compress <axis = {}>", spelled(o, axis, x)), {x, mask},
      spliced(x.shape, axis, axis + 1, {o.graph.unknown(x.shape[axis].most)}));
}

void unique(Operands& o) {
  const Wire x = o.any(kReals + kIntegers, 1);
  const Length count = o.graph.unknown(most_elements(x.shape));
  const std::vector<Wire> parts = o.graph.node(format("Unique <sorted = {}>", o.dice.below(2)), {x},
                                               {{"", x.type, {count}},
                                                {"", kInt64, {count}},
                                                {"", kInt64, {flat_length(o, x.shape)}},
                                                {"", kInt64, {count}}});
  for (const Wire& wire : parts) o.keep(wire);
}

std::string scan(Operands& o) {
  return format("CumSum <exclusive = {}, reverse = {}>", o.dice.below(2), o.dice.below(2));
}

// Small whole numbers have the same sum in any order.
Wire exactly_summable(Operands& o) {
  const Wire x = o.any(kSummable, 1);
  return is_floating(x.type) ? o.graph.cast(o.graph.cast(x, o.style.portable           ? kInt32
                                                            : o.style.elements > 10000 ? kBool
                                                                                       : kInt8),
                                            x.type)
                             : x;
}

void cumsum(Operands& o) {
  const Wire x = exactly_summable(o);
  add(o, scan(o), {x, o.graph.constant({}, {spelled(o, o.dice.below(x.rank()), x)})}, x.shape);
}

Wire reduced(Operands& o, const std::string& op, const Wire& x) {
  const bool is_position = op.starts_with("Arg"), keeps = o.dice.one_in(2);
  const int64_t certain = o.dice.below(x.rank());
  Extents axes;
  Lengths shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const bool goes = axis == certain || (!is_position && o.dice.one_in(3));
    // ONNX Runtime 1.26 passes over a negative axis of an empty input.
    if (goes) axes.push_back(o.style.portable ? axis : spelled(o, axis, x));
    if (!goes || keeps) shape.push_back(goes ? Length{1} : x.shape[axis]);
  }
  if (!is_position)
    return o.graph.node(format("{} <keepdims = {:d}>", op, keeps), {x, o.graph.list(axes)}, x.type,
                        shape);
  return o.graph.node(format("{} <axis = {}, keepdims = {:d}, select_last_index = {}>", op, axes[0],
                             keeps, o.dice.below(2)),
                      {x}, kInt64, shape);
}

void reduce(Operands& o) {
  if (o.dice.one_in(3)) return o.keep(reduced(o, "ReduceSum", exactly_summable(o)));
  const Wire x = o.filled(o.any(kSummable + DTypes{kInt8, kUint8}, 1));
  o.keep(reduced(o, o.dice.among({"ReduceMax", "ReduceMin", "ArgMax", "ArgMin"}), x));
}

// An op whose rounding is the device's own. Its input lies in [1, 2] or is NaN, so nothing cancels.
void inexact(Operands& o) {
  GraphWriter& g = o.graph;
  const Wire any = o.filled(o.any(kFloats, 1));
  const Wire x = g.node("Clip", {any, g.cast(g.real(1), any.type), g.cast(g.real(2), any.type)},
                        any.type, any.shape);
  const int64_t axis = o.dice.below(x.rank()), kind = o.dice.below(4);
  const std::string op = kind == 0   ? scan(o)
                         : kind == 1 ? format("Softmax <axis = {}>", axis)
                                     : o.dice.among({"Exp", "Sigmoid", "Tanh", "Log", "Erf"});
  std::vector<Wire> inputs = {x};
  if (kind == 0) inputs.push_back(g.constant({}, {axis}));
  g.output(kind == 2 ? reduced(o, o.dice.among({"ReduceSum", "ReduceMean", "ReduceL2"}), x)
                     : g.node(op, inputs, x.type, x.shape),
           false);
}

}  // namespace

RandomGraph random_graph(Dice& dice, const GraphStyle& style) {
  Operands operands(dice, style);
  for (int64_t steps = dice.between(1, style.most_steps); steps > 0; --steps)
    dice.among({unary,          binary,       binary,         binary,
                binary,         where,        cast,           clip,
                slice,          slice,        transpose,      reshape,
                repeat,         concat,       split,          pad,
                from_shape,     pattern,      gather,         gather,
                index_elements, index_tuples, index_tuples,   top_k,
                top_k,          suppress,     suppress,       nonzero,
                nonzero,        compress,     compress,       unique,
                cumsum,         cumsum,       reduce,         reduce,
                inexact,        inexact,      slice_by_value, slice_by_value,
                branch,         loop})(operands);
  return std::move(operands).finish();
}

}  // namespace winnow::test::property
