#include "graph/load/expansions.h"

#include "core/errors.h"
#include "graph/load/attention.h"
#include "graph/load/formulas.h"
#include "graph/load/scatter_mean.h"

namespace winnow {
namespace {

using namespace formulas;

DType wide_type_for(DType type) { return type == DType::kFloat64 ? type : DType::kFloat32; }

ValueId slice_last_axis(Builder& add, ValueId x, ValueId start, ValueId end, int64_t step = 1) {
  return add.add("Slice", add.element(x), {x, start, end, add.list({-1}), add.list({step})});
}

void rotary_embedding(const Node& node, Builder& add) {
  const ValueId x = with_heads_on_either_side(add, node.inputs[0], node.integer("num_heads", 0));
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  const ValueId rotated = given > 0 ? add.list({given}) : lengths(add, x, -1, kToTheEnd);
  const ValueId half = binary(add, "Div", rotated, add.list({2}));
  const ValueId zero = add.list({0});
  const auto angles = [&](ValueId cache) {
    if (input_at(node, 3) != kNoValue) cache = binary(add, "Gather", cache, node.inputs[3]);
    return binary(add, "Unsqueeze", slice_last_axis(add, cache, zero, half), add.list({1, 3}));
  };
  const ValueId cos = angles(node.inputs[1]);
  const ValueId sin = angles(node.inputs[2]);

  const bool interleaved = node.flag("interleaved");
  const int64_t step = interleaved ? 2 : 1;
  const ValueId a = slice_last_axis(add, x, zero, interleaved ? rotated : half, step);
  const ValueId b = slice_last_axis(add, x, interleaved ? add.list({1}) : half, rotated, step);
  const auto combine = [&](std::string_view op, ValueId of_a, ValueId of_b) {
    const ValueId part = binary(add, op, binary(add, "Mul", of_a, a), binary(add, "Mul", of_b, b));
    return interleaved ? binary(add, "Unsqueeze", part, add.list({-1})) : part;
  };
  const ValueId pairs = add.concat({combine("Sub", cos, sin), combine("Add", sin, cos)}, -1);
  const ValueId turned = add.reshape(pairs, add.concat({lengths(add, x, 0, -1), rotated}));
  const ValueId y =
      add.concat({turned, slice_last_axis(add, x, rotated, add.list({kToTheEnd}))}, -1);
  add.define(node.outputs[0], "Reshape", {y, add.shape_of(node.inputs[0])},
             {{"allowzero", int64_t{1}}});
}

// Conv would need the number of channels as an attribute, so this gathers each window instead.
void causal_conv(const Node& node, Builder& add) {
  const std::string_view activation = node.text("activation", "none");
  if (activation != "none" && activation != "silu" && activation != "swish")
    throw error<InvalidModel>("activation '{}' is not none, silu or swish", activation);
  const ValueId x = node.inputs[0];
  const ValueId weight = node.inputs[1];
  const DType type = add.element(x);
  const auto widen = [&](ValueId value) { return add.cast(value, DType::kFloat32); };

  if (node.integer("dilation") < 1)
    throw error<InvalidModel>("dilation must be at least 1, not {}", node.integer("dilation"));
  const auto dilated = [&](ValueId taps) {
    return binary(add, "Mul", taps, scalar(add, node.integer("dilation")));
  };

  ValueId past = input_at(node, 3);
  if (past == kNoValue) {
    const ValueId kept = dilated(binary(add, "Sub", lengths(add, weight, 2, 3), add.list({1})));
    past = binary(add, "Expand", add.cast(add.list({0}), type),
                  add.concat({lengths(add, x, 0, 2), kept}));
  }
  const ValueId padded = add.concat({past, x}, 2);
  if (node.outputs[1] != kNoValue)
    add.define(node.outputs[1], "Slice",
               {padded, lengths(add, x, 2, 3), add.list({kToTheEnd}), add.list({2})});
  if (node.outputs[0] == kNoValue) return;

  const ValueId last_axis = add.list({-1});
  const ValueId taps = binary(add, "Add", binary(add, "Unsqueeze", positions(add, x, 2), last_axis),
                              dilated(positions(add, weight, 2)));
  const ValueId windows = add.add("Gather", type, {padded, taps}, {{"axis", int64_t{2}}});
  ValueId y = add.add("ReduceSum", DType::kFloat32,
                      {binary(add, "Mul", widen(windows), widen(weight)), last_axis},
                      {{"keepdims", int64_t{0}}});
  if (const ValueId bias = input_at(node, 2); bias != kNoValue)
    y = binary(add, "Add", y, binary(add, "Unsqueeze", widen(bias), last_axis));
  if (activation != "none") {
    y = widen(add.cast(y, type));  // The convolution's result is rounded first.
    y = binary(add, "Mul", y, add.add("Sigmoid", DType::kFloat32, {y}));
  }
  add.define(node.outputs[0], "Cast", {y}, {{"to", static_cast<int64_t>(type)}});
}

// ONNX's own body squeezes a batch of one away. This takes two or three axes alike, as a list of
// points with x first.
void affine_grid(const Node& node, Builder& add) {
  const ValueId theta = node.inputs[0];
  const ValueId size = node.inputs[1];
  const auto part = [&](ValueId list, int64_t start, int64_t end, int64_t step = 1) {
    return slice_last_axis(add, list, add.list({start}), add.list({end}), step);
  };
  const ValueId sides = part(size, -1, 1, -1);
  const ValueId rank = add.shape_of(sides);
  const ValueId width = part(sides, 0, 1);
  const ValueId strides = slice_last_axis(
      add, add.concat({add.list({1}), width, binary(add, "Mul", width, part(sides, 1, 2))}),
      add.list({0}), rank);
  const ValueId count = add.add("ReduceProd", DType::kInt64, {sides}, {{"keepdims", int64_t{0}}});
  const ValueId points = binary(
      add, "Unsqueeze", add.add("Range", DType::kInt64, {scalar(add, 0), count, scalar(add, 1)}),
      add.list({1}));
  const ValueId index = binary(add, "Mod", binary(add, "Div", points, strides), sides);

  // In half steps from the centre, over as many as reach an edge.
  const ValueId offset = binary(add, "Sub", binary(add, "Add", index, index),
                                binary(add, "Sub", sides, scalar(add, 1)));
  const ValueId reach =
      binary(add, "Max", binary(add, "Sub", sides, scalar(add, node.flag("align_corners"))),
             scalar(add, 1));
  const DType wide = wide_type_for(add.element(theta));
  const ValueId places = binary(add, "Div", add.cast(offset, wide), add.cast(reach, wide));
  const ValueId homogeneous =
      add.add("Pad", wide, {places, add.list({0, 0, 0, 1}), add.cast(scalar(add, 1), wide)});
  const ValueId transposed = add.add("Transpose", wide, {add.cast(theta, wide)},
                                     {{"perm", std::vector<int64_t>{0, 2, 1}}});
  const ValueId grid = add.reshape(binary(add, "MatMul", homogeneous, transposed),
                                   add.concat({part(size, 0, 1), part(size, 2, kToTheEnd), rank}));
  add.define(node.outputs[0], "CastLike", {grid, theta});
}

ValueId centered(Builder& add, ValueId x, ValueId axes) {
  return binary(add, "Sub", x, binary(add, "ReduceMean", x, axes));
}

// ONNX's bodies take the difference of two means instead, which can overflow or fall below zero.
ValueId variance(Builder& add, ValueId deviations, ValueId axes) {
  return binary(add, "ReduceMean", binary(add, "Mul", deviations, deviations), axes);
}

void mean_variance_normalization(const Node& node, Builder& add) {
  const DType wide = wide_type_for(add.element(node.inputs[0]));
  const ValueId axes = add.list(node.integers("axes"));
  // Twice, since the epsilon is too small to hide the rounding of a constant line's mean.
  const ValueId x = centered(add, centered(add, add.cast(node.inputs[0], wide), axes), axes);
  const ValueId spread = binary(add, "Add", add.add("Sqrt", wide, {variance(add, x, axes)}),
                                real(add, node.real("epsilon"), wide));
  add.define(node.outputs[0], "CastLike", {binary(add, "Div", x, spread), node.inputs[0]});
}

// ONNX's body needs the input's rank for any axis but the last, so this moves the axis there.
void pack_along_inner_axis(const Node& node, Builder& add) {
  const ValueId x = node.inputs[0];
  const int64_t axis = node.integer("axis");
  const ValueId before = lengths(add, x, 0, axis), after = lengths(add, x, axis + 1, kToTheEnd);
  const auto product = [&](ValueId list) { return add.add("ReduceProd", DType::kInt64, {list}); };
  const auto swapped = [&](ValueId lines) {
    return add.add("Transpose", add.element(lines), {lines}, {{"perm", Extents{0, 2, 1}}});
  };
  std::vector<ValueId> inputs = node.inputs;
  inputs[0] = swapped(add.reshape(
      x, add.concat({product(before), lengths(add, x, axis, axis + 1), product(after)})));
  Node last = node;
  set_attribute(last, {"axis", int64_t{-1}});
  const DType type =
      is_op(node, "Pack") ? dtype_from_code(node.integer("output_type")) : DType::kUint8;
  const ValueId y = swapped(add.add(node.op, type, inputs, last.attributes));
  add.define(node.outputs[0], "Reshape", {y, add.concat({before, lengths(add, y, 1, 2), after})},
             {{"allowzero", int64_t{1}}});
}

}  // namespace

bool expand_without_body(const Node& node, Builder& add) {
  if (is_op(node, "Attention")) {
    expand_attention(node, add);
  } else if (is_op(node, "MeanVarianceNormalization")) {
    mean_variance_normalization(node, add);
  } else if (is_op(node, "RotaryEmbedding")) {
    rotary_embedding(node, add);
  } else if (is_op(node, "CausalConvWithState")) {
    causal_conv(node, add);
  } else if (is_scatter_mean(node)) {
    expand_scatter_mean(node, add);
  } else if ((is_op(node, "Pack") || is_op(node, "Unpack")) && node.integer("axis", -1) != -1) {
    pack_along_inner_axis(node, add);
  } else if (is_op(node, "AffineGrid")) {
    affine_grid(node, add);
  } else {
    return false;
  }
  return true;
}

}  // namespace winnow
