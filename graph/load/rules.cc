#include "graph/load/rules.h"

#include <cmath>

#include "core/dispatch.h"
#include "core/errors.h"
#include "graph/load/schema.h"

namespace winnow {
namespace {

Tensor scalar(float value) { return Tensor::of<float>({}, {value}); }

// A float tensor as a value of the same element type as `peer`.
ValueId like(Builder& add, ValueId peer, Tensor floats) {
  const ValueId value = add.constant(std::move(floats));
  const DType type = add.element(peer);
  return type == DType::kUndefined ? add.add("CastLike", type, {value, peer})
                                   : add.cast(value, type);
}

// A 1 for each element of an int64 list.
ValueId ones_for(Builder& add, ValueId list) {
  return add.add("Expand", DType::kInt64, {add.list({1}), add.shape_of(list)});
}

// For ops that have no schema to check them.
void expect_inputs(const Node& node, int least, int most) {
  bool fits = std::ssize(node.inputs) <= most && node.outputs.size() == 1;
  for (int at = 0; at < least; ++at) fits &= input_at(node, at) != kNoValue;
  if (!fits)
    throw error<InvalidModel>("it takes {} to {} inputs and gives one output, not {} and {}", least,
                              most, node.inputs.size(), node.outputs.size());
}

// Attributes that became inputs.

void list_to_input(Node& node, Builder& add, std::string_view name) {
  if (node.has(name)) node.inputs.push_back(add.list(node.integers(name)));
  drop_attribute(node, name);
}

void axes_to_input(Node& node, Builder& add) {
  if (node.integers("axes").empty() && node.op != "Unsqueeze") drop_attribute(node, "axes");
  list_to_input(node, add, "axes");
}

void slice(Node& node, Builder& add) {
  for (const char* name : {"starts", "ends", "axes"}) list_to_input(node, add, name);
}

void reshape(Node& node, Builder& add) {
  node.inputs.push_back(add.list(node.integers("shape")));
  drop_attribute(node, "shape");
}

void top_k(Node& node, Builder& add) {
  node.inputs.push_back(add.list({node.integer("k")}));
  drop_attribute(node, "k");
}

void dft(Node& node, Builder& add) {
  node.inputs.resize(2, kNoValue);
  node.inputs.push_back(add.constant(Tensor::of<int64_t>({}, {node.integer("axis")})));
  drop_attribute(node, "axis");
}

void real_to_input(Node& node, Builder& add, std::string_view name) {
  node.inputs.push_back(node.has(name) ? like(add, node.inputs[0], scalar(node.real(name)))
                                       : kNoValue);
  drop_attribute(node, name);
}

void clip(Node& node, Builder& add) {
  real_to_input(node, add, "min");
  real_to_input(node, add, "max");
}

void pad(Node& node, Builder& add) {
  list_to_input(node, add, node.has("paddings") ? "paddings" : "pads");
  real_to_input(node, add, "value");
}

void split(Node& node, Builder& add) {
  if (input_at(node, 1) == kNoValue) {
    node.inputs.resize(1);
    if (!node.integers("split").empty()) list_to_input(node, add, "split");
  } else {
    node.inputs[1] = add.cast(node.inputs[1], DType::kInt64);  // Split-1 takes floats.
  }
  drop_attribute(node, "split");
  if (node.inputs.size() == 1) set_attribute(node, {"num_outputs", std::ssize(node.outputs)});
}

void dropout(Node& node, Builder& add) {
  const ValueId x = node.inputs[0];
  constexpr int kFirstWithBoolMask = 10;
  if (node.opset < kFirstWithBoolMask && node.outputs.size() > 1) {
    if (node.outputs[1] != kNoValue)
      add.define(node.outputs[1], "Expand", {like(add, x, scalar(1)), add.shape_of(x)});
    node.outputs.resize(1);
  }
  node.inputs.push_back(add.constant(scalar(node.real("ratio"))));
  node.attributes.clear();
}

// Tile-1 repeats one axis, and takes the count and the axis as tensors of any type.
void tile(Node& node, Builder& add) {
  const auto as_list = [&](ValueId value) {
    return add.add("Reshape", DType::kInt64, {add.cast(value, DType::kInt64), add.list({1})});
  };
  const ValueId x = node.inputs[0];
  node.inputs = {x, add.add("ScatterElements", DType::kInt64,
                            {ones_for(add, add.shape_of(x)), as_list(node.inputs[2]),
                             as_list(node.inputs[1])})};
}

// Broadcasting before opset 7.

// Appends axes of length 1 to the second input, so that its first axis meets `axis` of the first.
void align_second_input(Node& node, Builder& add, int64_t axis) {
  const ValueId b = node.inputs[1];
  const ValueId b_shape = add.shape_of(b);
  const ValueId end = add.add("Add", DType::kInt64, {add.shape_of(b_shape), add.list({axis})});
  const ValueId rest =
      add.add("Slice", DType::kInt64, {add.shape_of(node.inputs[0]), end, add.list({kToTheEnd})});
  node.inputs[1] = add.reshape(b, add.concat({b_shape, ones_for(add, rest)}));
}

void legacy_broadcast(Node& node, Builder& add) {
  if (const int64_t axis = node.integer("axis", -1); node.flag("broadcast") && axis >= 0)
    align_second_input(node, add, axis);
  node.attributes.clear();
}

// The slope has one value for each channel, or one for all.
void prelu(Node& node, Builder& add) { align_second_input(node, add, 1); }

void gemm(Node& node, Builder&) { drop_attribute(node, "broadcast"); }

// Attributes whose spelling or default changed.

void cast(Node& node, Builder&) {
  std::string name = node.text("to");
  for (char& letter : name) letter = letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
  const DType type = dtype_named(name);
  if (type == DType::kUndefined)
    throw error<InvalidModel>("'{}' is not an element type", node.text("to"));
  set_attribute(node, {"to", static_cast<int64_t>(type)});
}

// Only the second input's type matters, so the result need not wait for that input.
void cast_like(Node& node, Builder& add) {
  const DType type = add.element(node.inputs[1]);
  if (type == DType::kUndefined) return;
  node.op = "Cast";
  node.inputs.resize(1);
  set_attribute(node, {"to", static_cast<int64_t>(type)});
}

void concat(Node& node, Builder&) { set_attribute(node, {"axis", node.integer("axis", 1)}); }

void lp_pool(Node& node, Builder&) {
  const float p = node.real("p");
  if (p != std::trunc(p) || std::abs(p) > INT16_MAX)
    throw error<InvalidModel>("p = {} is unsupported: it must be a small whole number", p);
  set_attribute(node, {"p", static_cast<int64_t>(p)});
}

void respell(Node& node, const char* attribute, std::string_view from, const char* to) {
  if (node.text(attribute, "") == from) set_attribute(node, {attribute, to});
}

void recurrent(Node& node, Builder&) {
  respell(node, "direction", "foward", "forward");  // GRU-1's default.
  drop_attribute(node, "output_sequence");
}

void grid_sample(Node& node, Builder&) {
  respell(node, "mode", "bilinear", "linear");
  respell(node, "mode", "bicubic", "cubic");
}

void roi_align(Node& node, Builder&) {
  set_attribute(node, {"coordinate_transformation_mode", "output_half_pixel"});
}

// Ops that were renamed.

void scatter(Node& node, Builder&) {
  node.op = "ScatterElements";
  node.opset = kBuilderOpset;
}

void become_resize(Node& node, ValueId x, ValueId scales) {
  respell(node, "mode", "bilinear", "linear");
  become(node, "Resize", {x, kNoValue, scales},
         {{"mode", node.text("mode")},
          {"coordinate_transformation_mode", "asymmetric"},
          {"nearest_mode", "floor"}});
}

void upsample(Node& node, Builder& add) {
  if (node.inputs.size() == 1) {
    const std::vector<float> scales =
        node.has("scales")
            ? node.reals("scales")
            : std::vector{1.0F, 1.0F, node.real("height_scale"), node.real("width_scale")};
    node.inputs.push_back(add.constant(Tensor::of({std::ssize(scales)}, scales)));
  }
  become_resize(node, node.inputs[0], node.inputs[1]);
}

// Resize-10's nearest neighbour rounds up on axes that shrink, and down on those that grow.
void resize(Node& node, Builder& add) {
  ValueId x = node.inputs[0];
  ValueId scales = node.inputs[1];
  bool may_shrink = true;
  if (const Tensor* known = constant_tensor(add.model(), scales)) {
    const std::span<const float> values = known->values<float>();
    may_shrink = std::any_of(values.begin(), values.end(), [](float scale) { return scale < 1; });
  }
  if (may_shrink && node.text("mode") == "nearest") {
    const ValueId one = add.constant(scalar(1));
    x = add.add("Resize", add.element(x),
                {x, kNoValue, add.add("Min", DType::kFloat32, {scales, one})},
                {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "ceil"}});
    scales = add.add("Max", DType::kFloat32, {scales, one});
  }
  become_resize(node, x, scales);
}

// Ops that exporters wrote but that never became standard, or did so later.

// The node's one input, times an attribute.
ValueId times(const Node& node, Builder& add, std::string_view factor) {
  expect_inputs(node, 1, 1);
  const ValueId x = node.inputs[0];
  return add.add("Mul", add.element(x), {x, like(add, x, scalar(node.real(factor, 1)))});
}

void affine(Node& node, Builder& add) {
  const ValueId scaled = times(node, add, "alpha");
  become(node, "Add", {scaled, like(add, scaled, scalar(node.real("beta", 0)))});
}

void scale(Node& node, Builder& add) { become(node, "Identity", {times(node, add, "scale")}); }

void image_scaler(Node& node, Builder& add) {
  const ValueId scaled = times(node, add, "scale");
  const std::vector<float>& bias = node.reals("bias");
  if (bias.empty()) return become(node, "Identity", {scaled});
  become(node, "Add", {scaled, like(add, scaled, Tensor::of({std::ssize(bias), 1, 1}, bias))});
}

// alpha * f(beta * x).
void scaled_activation(Node& node, Builder& add) {
  const ValueId inner = times(node, add, "beta");
  const ValueId y =
      add.add(node.op == "ScaledTanh" ? "Tanh" : "Softplus", add.element(inner), {inner});
  become(node, "Mul", {y, like(add, y, scalar(node.real("alpha", 1)))});
}

// `border` is left, top, right and bottom. `scale`, a height and a width, replaces the last two.
void crop(Node& node, Builder& add) {
  expect_inputs(node, 1, 1);
  const std::vector<int64_t>& border = node.integers("border");
  const std::vector<int64_t>& size = node.integers("scale");
  const auto is_negative = [](int64_t value) { return value < 0; };
  if (border.size() != 4 || (!size.empty() && size.size() != 2) ||
      std::any_of(border.begin(), border.end(), is_negative) ||
      std::any_of(size.begin(), size.end(), is_negative))
    throw error<InvalidModel>("border {} and scale {} must be 4 and 2 lengths", to_string(border),
                              to_string(size));
  const auto end = [&](int axis, int64_t start, int64_t margin) {
    return !size.empty() ? checked_add(start, size[axis]) : margin == 0 ? kToTheEnd : -margin;
  };
  become(
      node, "Slice",
      {node.inputs[0], add.list({border[1], border[0]}),
       add.list({end(0, border[1], border[3]), end(1, border[0], border[2])}), add.list({2, 3})});
}

void dynamic_slice(Node& node, Builder&) {
  expect_inputs(node, 3, 4);
  become(node, "Slice", node.inputs);
}

void constant_fill(Node& node, Builder& add) {
  expect_inputs(node, 0, 1);
  ValueId shape = input_at(node, 0);
  if (shape == kNoValue) {
    shape = add.list(node.integers("shape"));
  } else {
    shape = node.flag("input_as_shape") ? add.cast(shape, DType::kInt64) : add.shape_of(shape);
    shape = add.concat({shape, add.list(node.integers("extra_shape"))});
  }
  const ValueId value = add.constant(scalar(node.real("value", 0)));
  become(node, "Expand", {add.cast(value, dtype_from_code(node.integer("dtype", 1))), shape});
}

void mean_variance_normalization(Node& node, Builder& add) {
  expect_inputs(node, 1, 1);
  const ValueId x = node.inputs[0];
  std::vector<int64_t> axes = {0, 2, 3};
  if (node.flag("across_channels")) axes = {0, 1, 2, 3};
  if (node.integer("normalize_variance", 1) != 0)
    return become(node, "MeanVarianceNormalization", {x}, {{"axes", axes}});
  become(node, "Sub", {x, add.add("ReduceMean", add.element(x), {x, add.list(axes)})});
}

// The same op and attributes as ONNX later made standard.
void standardized(Node& node, Builder&) {
  node.domain.clear();
  node.opset = kBuilderOpset;
}

void microsoft_range(Node& node, Builder& add) {
  expect_inputs(node, 2, 3);
  const ValueId start = node.inputs[0];
  const ValueId delta = input_at(node, 2);
  become(node, "Range",
         {start, node.inputs[1], delta == kNoValue ? like(add, start, scalar(1)) : delta});
}

constexpr Rule kRules[] = {
    {"Add", 7, legacy_broadcast},
    {"Affine", kAlways, affine},
    {"And", 7, legacy_broadcast},
    {"Cast", 6, cast},
    {"CastLike", kAlways, cast_like},
    {"Clip", 11, clip},
    {"Concat", 4, concat},
    {"ConstantFill", kAlways, constant_fill},
    {"Crop", kAlways, crop},
    {"DFT", 20, dft},
    {"Div", 7, legacy_broadcast},
    {"Dropout", 12, dropout},
    {"DynamicSlice", kAlways, dynamic_slice},
    {"Equal", 7, legacy_broadcast},
    {"GRU", 7, recurrent},
    {"Gelu", kAlways, standardized, "com.microsoft"},
    {"Gemm", 7, gemm},
    {"GlobalLpPool", 2, lp_pool},
    {"Greater", 7, legacy_broadcast},
    {"GridSample", 20, grid_sample},
    {"ImageScaler", kAlways, image_scaler},
    {"LSTM", 7, recurrent},
    {"LayerNormalization", 17, standardized, "", true},
    {"Less", 7, legacy_broadcast},
    {"LpPool", 2, lp_pool},
    {"MeanVarianceNormalization", 9, mean_variance_normalization, "", true},
    {"Mul", 7, legacy_broadcast},
    {"Or", 7, legacy_broadcast},
    {"PRelu", 7, prelu},
    {"Pad", 11, pad},
    {"ParametricSoftplus", kAlways, scaled_activation},
    {"Pow", 7, legacy_broadcast},
    {"RNN", 7, recurrent},
    {"Range", kAlways, microsoft_range, "com.microsoft"},
    {"ReduceL1", 18, axes_to_input},
    {"ReduceL2", 18, axes_to_input},
    {"ReduceLogSum", 18, axes_to_input},
    {"ReduceLogSumExp", 18, axes_to_input},
    {"ReduceMax", 18, axes_to_input},
    {"ReduceMean", 18, axes_to_input},
    {"ReduceMin", 18, axes_to_input},
    {"ReduceProd", 18, axes_to_input},
    {"ReduceSum", 13, axes_to_input},
    {"ReduceSumSquare", 18, axes_to_input},
    {"Reshape", 5, reshape},
    {"Resize", 11, resize},
    {"RoiAlign", 16, roi_align},
    {"Scale", kAlways, scale},
    {"ScaledTanh", kAlways, scaled_activation},
    {.op = "Scatter", .before = kAlways, .rewrite = scatter, .renames_to = "ScatterElements"},
    {"Slice", 10, slice},
    {"Split", 18, split},
    {"Squeeze", 13, axes_to_input},
    {"Sub", 7, legacy_broadcast},
    {"ThresholdedRelu", 10, standardized, "", true},
    {"Tile", 6, tile},
    {"TopK", 10, top_k},
    {"Unsqueeze", 13, axes_to_input},
    {"Upsample", kAlways, upsample},
    {"Xor", 7, legacy_broadcast},
};

}  // namespace

std::span<const Rule> all_rules() { return kRules; }

const Rule* find_rule(const Node& node) {
  for (const Rule& rule : kRules)
    if (node.opset < rule.before && node.op == rule.op && node.domain == rule.domain) return &rule;
  return nullptr;
}

}  // namespace winnow
