// Random tensors, Multinomial and Dropout.
#include "backend/ops/random.h"

#include <algorithm>

#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/device_math.h"
#include "core/dispatch.h"
#include "cpu_kernels/reference/cast.h"
#include "cpu_kernels/reference/random.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/nn/random.h"
#include "graph/edit.h"

namespace winnow {
namespace {

// The first position that none of these ops has for an input of its own.
constexpr int kGeneratorState = 3;

constexpr int kFirstOpsetWithBoolMask = 10;

std::optional<uint32_t> seed_of(const Node& node) {
  if (!node.has("seed")) return std::nullopt;
  if (node.op == "Dropout") return static_cast<uint32_t>(node.integer("seed"));
  const float seed = node.real("seed");
  const bool is_whole = seed >= 0 && seed < 0x1p32f && seed == static_cast<uint32_t>(seed);
  return is_whole ? static_cast<uint32_t>(seed) : bits_as<uint32_t>(seed);
}

RandomStream& stream_of(CpuCall& call) {
  return call.prepared<RandomStream>(
      [&] { return std::make_shared<RandomStream>(seed_of(call.node())); });
}

DeviceGenerator generator_of(CudaCall& call) {
  return {call.input(kGeneratorState).data, call.node().has("seed")};
}

// The "Like" ops take their shape, and by default their type, from an input.
DType drawn_type(const OpCall& call) {
  const Node& node = call.node();
  const DType type = node.has("dtype") ? dtype_from_code(node.integer("dtype")) : call.type(0);
  if (!is_usual_float(type)) throw invalid("cannot draw random values of type {}", type);
  return type;
}

Shape drawn_shape(const OpCall& call) {
  if (call.has_input(0)) return call.shape(0);
  element_count(call.node().integers("shape"));
  return to_shape(call.node().integers("shape"));
}

Distribution distribution_of(const Node& node) {
  using enum Distribution::Kind;
  if (node.op.starts_with("RandomNormal")) return {kNormal, node.real("mean"), node.real("scale")};
  return {kUniform, node.real("low"), node.real("high")};
}

void draw_cpu(CpuCall& call) {
  const DType type = drawn_type(call);
  Tensor y = call.output(0, type, drawn_shape(call));
  stream_of(call).fill(distribution_of(call.node()), y);
}

void draw_cuda(CudaCall& call) {
  const DType type = drawn_type(call);
  const DeviceTensor y = call.output(0, type, drawn_shape(call));
  launch_draw(distribution_of(call.node()), generator_of(call), y, call.recorder());
}

// Gives the samples' type and shape.
std::pair<DType, Shape> plan_multinomial(const OpCall& call) {
  const Shape logits = call.shape(0);
  if (logits.size() != 2)
    throw invalid("the input has shape {}, not [batch, classes]", to_string(logits));
  const DType type = dtype_from_code(call.node().integer("dtype"));
  if (!is_one_of(IndexTypes{}, type)) throw invalid("dtype {} is neither int32 nor int64", type);
  const int64_t draws = call.node().integer("sample_size");
  if (draws < 0) throw invalid("sample_size {} is negative", draws);
  return {type, {logits[0], draws}};
}

void multinomial_cpu(CpuCall& call) {
  const auto [type, shape] = plan_multinomial(call);
  Tensor samples = call.output(0, type, shape);
  stream_of(call).draw_classes(call.input(0), samples, call);
}

void multinomial_cuda(CudaCall& call) {
  const auto [type, shape] = plan_multinomial(call);
  const DeviceTensor logits = call.input(0), samples = call.output(0, type, shape);
  launch_multinomial(generator_of(call), logits, samples, call.recorder());
}

// The share of elements to drop: none outside training.
double dropout_ratio(const OpCall& call) {
  constexpr int kRatio = 1, kTraining = 2;
  if (!call.has_input(kTraining) || call.integer(kTraining) == 0) return 0;
  double ratio = 0.5;
  if (call.has_input(kRatio)) {
    const Tensor& given = call.host(kRatio);
    if (given.size() != 1)
      throw invalid("the ratio has shape {}, not one element", to_string(given.extents()));
    read_reals(given, 0, {&ratio, 1});
  }
  if (!(ratio >= 0 && ratio < 1)) throw invalid("ratio {} is outside [0, 1)", ratio);
  return ratio;
}

void dropout_cpu(CpuCall& call) {
  const Tensor& x = call.input(0);
  const double ratio = dropout_ratio(call);
  if (ratio == 0) call.set_output(0, x);
  if (ratio == 0 && !call.wants_output(1)) return;

  Tensor kept = call.allocate(DType::kBool, x.extents());
  if (ratio == 0) {
    std::ranges::fill(kept.mutable_values<bool>(), true);
  } else {
    Tensor y = call.output(0, x.type(), x.extents());
    stream_of(call).drop_out(x, ratio, y, kept.mutable_values<bool>());
  }
  if (call.node().opset >= kFirstOpsetWithBoolMask) return call.set_output(1, kept);
  Tensor mask = call.output(1, x.type(), x.extents());
  cast_reference(kept, mask);
}

void dropout_cuda(CudaCall& call) {
  const double ratio = dropout_ratio(call);
  const DeviceTensor x = call.input(0);
  if (ratio != 0 && !is_usual_float(x.type))
    return call.decline(fmt::format("only the CPU drops elements of type {}", x.type));
  Recorder& recorder = call.recorder();
  DeviceTensor kept{DType::kBool, x.shape};
  if (call.wants_output(1)) kept.data = recorder.scratch(capacity(x.shape));
  if (ratio != 0) {
    const DeviceRef y = call.output(0, x.type, x.shape).data;
    launch_dropout(ratio, generator_of(call), x, y, kept.data, recorder);
  } else {
    call.set_output(0, x);
    if (kept.data)
      launch_fusable(
          {FillPlan{product(x.shape), Tensor::of({}, std::vector{true})}, kept.type, {}, kept.data},
          recorder);
  }
  if (!kept.data) return;
  const bool is_bool = call.node().opset >= kFirstOpsetWithBoolMask;
  call.set_output(1, is_bool ? kept : cast_on_device(kept, x.type, recorder));
}

}  // namespace

void add_generator_state(Model& model, Node& node) {
  const ValueId state = add_value(model, {.name = node.name + "/generator"});
  set_constant(model.values[state], initial_generator_state(seed_of(node)));
  node.inputs.resize(kGeneratorState, kNoValue);
  node.inputs.push_back(state);
}

void register_random(OpTable& table) {
  for (const std::string_view op :
       {"RandomUniform", "RandomNormal", "RandomUniformLike", "RandomNormalLike"})
    table.add({.op = op,
               .cpu = draw_cpu,
               .cuda = on_cuda(draw_cuda),
               .shape_inputs = {0},
               .random = true});
  table.add({.op = "Multinomial",
             .cpu = multinomial_cpu,
             .cuda = on_cuda(multinomial_cuda),
             .may_fault = true,
             .random = true});
  table.add({.op = "Dropout",
             .cpu = dropout_cpu,
             .cuda = on_cuda(dropout_cuda),
             .host_inputs = {1, 2},
             .random = true});
}

}  // namespace winnow
