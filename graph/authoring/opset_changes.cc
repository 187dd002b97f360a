// A node comes here checked against its own schema, with the defaults that change written out.
// graph/load/rules.cc reads the same old forms when a model is run.
#include "graph/authoring/opset_changes.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "graph/load/schema.h"

namespace winnow {
namespace {

int64_t code_of(DType type) { return static_cast<int64_t>(type); }

std::string text(const NodeEdit& edit, std::string_view name, const char* fallback) {
  const onnx::AttributeProto* attribute = find_attribute(edit.node, name);
  return attribute == nullptr ? fallback : attribute->s();
}

void respell(NodeEdit& edit, const char* name, std::string_view from, const char* to) {
  if (text(edit, name, "") == from) set_attribute(edit.node, {name, to});
}

bool has_input(const NodeEdit& edit, int input) {
  return input < edit.node.input_size() && !edit.node.input(input).empty();
}

// Attributes that became inputs.

Extents take_list(NodeEdit& edit, std::string_view name) {
  const std::optional<onnx::AttributeProto> list = take_attribute(edit.node, name);
  return list ? Extents(list->ints().begin(), list->ints().end()) : Extents{};
}

void list_to_input(NodeEdit& edit, std::string_view name) {
  edit.node.add_input(edit.list(take_list(edit, name)));
}

// An empty list meant the same as none.
void optional_list_to_input(NodeEdit& edit, std::string_view name) {
  if (const Extents list = take_list(edit, name); !list.empty())
    edit.node.add_input(edit.list(list));
}

void real_to_input(NodeEdit& edit, std::string_view name) {
  const std::optional<onnx::AttributeProto> real = take_attribute(edit.node, name);
  edit.node.add_input(real ? edit.real_like(0, real->f()) : "");
}

void reshape(NodeEdit& edit) { list_to_input(edit, "shape"); }
void unsqueeze(NodeEdit& edit) { list_to_input(edit, "axes"); }
void optional_axes(NodeEdit& edit) { optional_list_to_input(edit, "axes"); }
void split_lengths(NodeEdit& edit) { optional_list_to_input(edit, "split"); }
void top_k(NodeEdit& edit) {
  edit.node.add_input(edit.list({take_attribute(edit.node, "k").value().i()}));
}

void slice(NodeEdit& edit) {
  list_to_input(edit, "starts");
  list_to_input(edit, "ends");
  optional_axes(edit);
}

void clip(NodeEdit& edit) {
  real_to_input(edit, "min");
  real_to_input(edit, "max");
}

void pad(NodeEdit& edit) {
  list_to_input(edit, "pads");
  const onnx::AttributeProto* value = find_attribute(edit.node, "value");
  if (value != nullptr && (value->f() != 0 || std::signbit(value->f())))
    return real_to_input(edit, "value");
  take_attribute(edit.node, "value");
}

void dropout_ratio(NodeEdit& edit) {
  if (const auto ratio = take_attribute(edit.node, "ratio"))
    edit.node.add_input(edit.constant(Tensor::of<float>({}, {ratio->f()})));
}

void dft(NodeEdit& edit) {
  if (edit.node.input_size() == 1) edit.node.add_input("");
  edit.node.add_input(
      edit.constant(Tensor::of<int64_t>({}, {take_attribute(edit.node, "axis").value().i()})));
}

// Attributes that were respelled.

void first_pad(NodeEdit& edit) { set_attribute(edit.node, {"pads", take_list(edit, "paddings")}); }
void first_gru(NodeEdit& edit) { respell(edit, "direction", "foward", "forward"); }
void gemm(NodeEdit& edit) { take_attribute(edit.node, "broadcast"); }
void scatter(NodeEdit& edit) { edit.node.set_op_type("ScatterElements"); }

void first_lp_pool(NodeEdit& edit) {
  const float p = take_attribute(edit.node, "p").value().f();
  if (p != std::trunc(p) || std::abs(p) > INT16_MAX)
    throw error<InvalidModel>("p = {} is not a small whole number", p);
  set_attribute(edit.node, {"p", static_cast<int64_t>(p)});
}

void first_split(NodeEdit& edit) {
  if (has_input(edit, 1)) {
    const std::optional<std::vector<double>> lengths = edit.known_list(1);
    if (!lengths) throw InvalidModel("its lengths must be constant");
    set_attribute(edit.node, {"split", Extents(lengths->begin(), lengths->end())});
  }
  if (edit.node.input_size() > 1) edit.node.mutable_input()->RemoveLast();
}

void concat(NodeEdit& edit) {
  if (find_attribute(edit.node, "axis") == nullptr) set_attribute(edit.node, {"axis", int64_t{1}});
}

void cast(NodeEdit& edit) {
  std::string name = text(edit, "to", "");
  for (char& letter : name)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (dtype_named(name) == DType::kUndefined)
    throw error<InvalidModel>("'{}' is not an element type", name);
  set_attribute(edit.node, {"to", code_of(dtype_named(name))});
}

void split_evenly(NodeEdit& edit) {
  if (!has_input(edit, 1)) {
    set_attribute(edit.node, {"num_outputs", int64_t{edit.node.output_size()}});
    if (edit.node.input_size() > 1) edit.node.mutable_input()->RemoveLast();
  }
}

void grid_sample(NodeEdit& edit) {
  respell(edit, "mode", "bilinear", "linear");
  respell(edit, "mode", "bicubic", "cubic");
}

// Meanings that changed.

void no_later_form(NodeEdit&) { throw InvalidModel("its inputs mean something else from then on"); }

// Appends axes of length 1 to the second input, so that its first axis meets `axis` of the first.
void align_second_input(NodeEdit& edit, int64_t axis) {
  if (edit.rank_if_known(1) == 0) return;
  Extents added(
      std::max<int64_t>(edit.rank(0) - edit.rank(1) - std::min<int64_t>(axis, edit.rank(0)), 0));
  std::iota(added.begin(), added.end(), edit.rank(1));
  if (!added.empty())
    edit.node.set_input(1, edit.add("Unsqueeze", {edit.node.input(1)}, {{"axes", added}}));
}

void broadcast_along_axis(NodeEdit& edit) {
  const auto broadcasts = take_attribute(edit.node, "broadcast"),
             axis = take_attribute(edit.node, "axis");
  if (broadcasts && broadcasts->i() != 0 && axis && axis->i() >= 0)
    align_second_input(edit, axis->i());
}

void prelu(NodeEdit& edit) { align_second_input(edit, 1); }

void spatial_batch_norm(NodeEdit& edit) {
  if (take_attribute(edit.node, "spatial").value().i() == 0)
    throw InvalidModel("spatial must be 1");
}

void inferring_batch_norm(NodeEdit& edit) {
  while (edit.node.output_size() > 1 && edit.node.output().rbegin()->empty())
    edit.node.mutable_output()->RemoveLast();
  if (edit.node.output_size() > 1)
    throw InvalidModel("its training outputs mean something else from then on");
}

void dropout_mask(NodeEdit& edit) {
  if (edit.node.output_size() > 1 && !edit.node.output(1).empty())
    edit.follow(1, "Cast", {}, {{"to", code_of(edit.element(0))}});
}

// A negative index was out of range, and now counts from the end.
void one_hot(NodeEdit& edit) {
  const DType given = edit.element(0);
  const std::string whole =
      edit.add("Cast", {edit.node.input(0)}, {{"to", code_of(DType::kInt64)}});
  const std::string is_negative =
      edit.add("Less", {whole, edit.constant(Tensor::of<int64_t>({}, {0}))});
  constexpr int64_t kPastAnyDepth = int64_t{1} << 30;
  std::string indices = edit.add(
      "Where", {is_negative, edit.constant(Tensor::of<int64_t>({}, {kPastAnyDepth})), whole});
  // Runtimes have kernels for only some mixes of types.
  if (given == DType::kInt32 || given == DType::kFloat32)
    indices = edit.add("Cast", {indices}, {{"to", code_of(given)}});
  edit.node.set_input(0, indices);
}

void first_upsample(NodeEdit& edit) {
  const auto scale = [&](std::string_view name) {
    return take_attribute(edit.node, name).value().f();
  };
  set_attribute(edit.node,
                {"scales", std::vector{1.0F, 1.0F, scale("height_scale"), scale("width_scale")}});
  respell(edit, "mode", "bilinear", "linear");
}

void upsample_scales(NodeEdit& edit) {
  const onnx::AttributeProto given = take_attribute(edit.node, "scales").value();
  const std::vector<float> scales(given.floats().begin(), given.floats().end());
  edit.node.add_input(edit.constant(Tensor::of({std::ssize(scales)}, scales)));
}

// It only enlarges, where the first Resize is the same op.
void upsample(NodeEdit& edit) {
  respell(edit, "mode", "bilinear", "linear");
  edit.node.set_op_type("Resize");
}

// The first Resize maps corner to corner. Its nearest neighbour rounds up on axes that shrink, and
// down on those that grow.
void resize(NodeEdit& edit) {
  const Attribute asymmetric{"coordinate_transformation_mode", "asymmetric"};
  std::string x = edit.node.input(0), scales = edit.node.input(1);
  const std::string no_region = edit.constant(Tensor(DType::kFloat32, {0}));
  const std::optional<std::vector<double>> known = edit.known_list(1);
  const bool may_shrink =
      !known || std::ranges::any_of(*known, [](double scale) { return scale < 1; });
  if (may_shrink && text(edit, "mode", "nearest") == "nearest") {
    const std::string one = edit.constant(Tensor::of<float>({}, {1}));
    x = edit.add("Resize", {x, no_region, edit.add("Min", {scales, one})},
                 {asymmetric, {"nearest_mode", "ceil"}});
    scales = edit.add("Max", {scales, one});
  }
  edit.node.clear_input();
  for (const std::string& input : {x, no_region, scales}) edit.node.add_input(input);
  set_attribute(edit.node, asymmetric);
  set_attribute(edit.node, {"nearest_mode", "floor"});
}

void resize_mapping(NodeEdit& edit) {
  if (text(edit, "coordinate_transformation_mode", "") == "tf_half_pixel_for_nn")
    throw InvalidModel("tf_half_pixel_for_nn was withdrawn");
}

// The older ops take all axes from `axis` on as one.
void over_trailing_axes(NodeEdit& edit) {
  constexpr int kFirstWithAllowZero = 14;
  const int64_t axis = take_attribute(edit.node, "axis").value().i();
  set_attribute(edit.node, {"axis", int64_t{-1}});
  if (const std::optional<int> rank = edit.rank_if_known(0);
      axis == -1 || (rank && axis == *rank - 1))
    return;
  const std::string x = edit.node.input(0);
  edit.node.set_input(0, edit.add("Flatten", {x}, {{"axis", axis}}));
  edit.follow(0, "Reshape", {edit.add("Shape", {x})});
  if (edit.target() < kFirstWithAllowZero) return;
  set_attribute(edit.after.back().node, {"allowzero", int64_t{1}});
  edit.after.back().opset = kFirstWithAllowZero;
}

void roi_align(NodeEdit& edit) {
  set_attribute(edit.node, {"coordinate_transformation_mode", "output_half_pixel"});
}

// The scale and bias had a value for each group, and now have one for each channel.
void group_norm(NodeEdit& edit) {
  const std::string groups = edit.list({find_attribute(edit.node, "num_groups")->i()});
  const std::string channels =
      edit.add("Shape", {edit.node.input(0)}, {{"start", int64_t{1}}, {"end", int64_t{2}}});
  const std::string shape =
      edit.add("Concat", {groups, edit.add("Div", {channels, groups})}, {{"axis", int64_t{0}}});
  for (const int input : {1, 2}) {
    const std::string column = edit.add("Unsqueeze", {edit.node.input(input), edit.list({1})});
    edit.node.set_input(input,
                        edit.add("Reshape", {edit.add("Expand", {column, shape}), channels}));
  }
}

// The coefficients were fixed, and are now attributes with other defaults.
void hamming_window(NodeEdit& edit) {
  set_attribute(edit.node, {"alpha", 25.0F / 46});
  set_attribute(edit.node, {"beta", 21.0F / 46});
}

constexpr OpsetChange kChanges[] = {
    {2, " GlobalLpPool LpPool ", first_lp_pool},
    {2, " Pad ", first_pad},
    {2, " Split ", first_split},
    {3, " GRU ", first_gru},
    {4, " Concat ", concat},
    {5, " Reshape ", reshape},
    {6, " Cast ", cast},
    {6, " Tile ", no_later_form},
    {7, " Add And Div Equal Greater Less Mul Or Pow Sub Xor ", broadcast_along_axis},
    {7, " Gemm ", gemm},
    {7, " PRelu ", prelu},
    {7, " Upsample ", first_upsample},
    {9, " BatchNormalization ", spatial_batch_norm},
    {9, " Scan ", no_later_form},
    {9, " Upsample ", upsample_scales},
    {10, " Dropout ", dropout_mask},
    {10, " Slice ", slice},
    {10, " TopK ", top_k},
    {10, " Upsample ", upsample},
    {11, " Clip ", clip},
    {11, " OneHot ", one_hot},
    {11, " Pad ", pad},
    {11, " Resize ", resize},
    {11, " Scatter ", scatter},
    {12, " Dropout ", dropout_ratio},
    {13, " Hardmax LogSoftmax Softmax ", over_trailing_axes},
    {13, " ReduceSum Squeeze ", optional_axes},
    {13, " Resize ", resize_mapping},
    {13, " Split ", split_lengths},
    {13, " Unsqueeze ", unsqueeze},
    {14, " BatchNormalization ", inferring_batch_norm},
    {16, " RoiAlign ", roi_align},
    {18, " ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ", optional_axes},
    {18, " ReduceMin ReduceProd ReduceSumSquare ", optional_axes},
    {18, " Split ", split_evenly},
    {20, " DFT ", dft},
    {20, " GridSample ", grid_sample},
    {21, " GroupNormalization ", group_norm},
    {29, " HammingWindow ", hamming_window},
};

}  // namespace

std::span<const OpsetChange> opset_changes() { return kChanges; }

}  // namespace winnow
