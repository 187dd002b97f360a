// Softmax, LogSoftmax, Hardmax, and layer and RMS normalisation.
#include "cpu_kernels/reference/normalize.h"

#include <algorithm>

#include "backend/ops/layout.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/rows/rules.h"
#include "core/dispatch.h"
#include "cpu_kernels/reference/reduce.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/normalize.h"
#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/layout.h"
#include "cuda_kernels/lines/normalize.h"

namespace winnow {
namespace {

constexpr int kScale = 1;
constexpr int kBias = 2;

SoftmaxPlan plan_softmax(const OpCall& call) {
  // Before opset 13 a line is everything from the axis on.
  const bool flattens = call.node().opset < 13;
  const Shape x = call.shape(0);
  const int rank = static_cast<int>(x.size());
  const int axis = normalize_axis(call.node().integer("axis", flattens ? 1 : -1), rank);
  return {.type = call.type(0),
          .lines = flattens ? AxisSplit{product(x, 0, axis), product(x, axis, rank), 1}
                            : split_at_axis(x, axis),
          .logarithm = call.node().op == "LogSoftmax"};
}

void softmax_cpu(CpuCall& call) {
  const SoftmaxPlan plan = plan_softmax(call);
  if (call.wants_reference() || wide_type(plan.type) != DType::kFloat32) {
    Tensor y = call.output(0, plan.type, call.shape(0));
    return softmax_reference(plan, call.input(0), y);
  }
  const auto kernel = [&](Tensor& y) {
    softmax_tuned(plan, wide_input(call, 0), y, call.threads());
  };
  if (plan.type != DType::kFloat32) return compute_wide(call, input_extents(call, 0), kernel);
  Tensor y = call.output(0, plan.type, call.shape(0));
  kernel(y);
}

void softmax_cuda(CudaCall& call) {
  const SoftmaxPlan plan = plan_softmax(call);
  const DeviceTensor x = call.input(0);
  launch_fusable({plan, plan.type, {x.data}, call.output(0, plan.type, x.shape).data},
                 call.recorder());
}

void hardmax_cpu(CpuCall& call) {
  const SoftmaxPlan plan = plan_softmax(call);
  Tensor y = call.output(0, plan.type, call.shape(0));
  if (y.size() == 0) return;
  Tensor positions = call.allocate(DType::kInt64, {y.size() / plan.lines.length.value()});
  reduce_reference({ReduceKind::kArgMax, plan.type, plan.lines}, call.input(0), positions);
  hardmax_reference(plan.lines, positions.values<int64_t>(), y);
}

struct LayerNorm {
  LayerNormPlan plan;
  Shape statistics_shape;
  bool is_rms;
};

// Whether a scale or bias is anything but one whole row, and so has to be broadcast to the input.
bool needs_broadcast(const OpCall& call, int input, int axis) {
  if (!call.has_input(input)) return false;
  const Shape x = call.shape(0);
  Shape operand = call.shape(input);
  if (broadcast(x, operand) != x)
    throw invalid("input {} has shape {}, which does not broadcast to {}", input,
                  to_string(operand), to_string(x));
  operand.insert(operand.begin(), x.size() - operand.size(), 1);
  Shape row = x;
  std::fill_n(row.begin(), axis, 1);
  return !std::equal(operand.begin(), operand.end(), row.begin(), provably_equal);
}

LayerNorm plan_layer_norm(const OpCall& call) {
  const Shape x = call.shape(0);
  const int rank = static_cast<int>(x.size());
  const int axis = normalize_axis(call.node().integer("axis"), rank);
  const DType stash_type = dtype_from_code(call.node().integer("stash_type"));
  if (!is_one_of(Types<float, BFloat16>{}, stash_type))
    throw invalid("stash_type is {}, not float or bfloat16", stash_type);

  Shape statistics_shape = x;
  std::fill(statistics_shape.begin() + axis, statistics_shape.end(), 1);
  return {{.type = call.type(0),
           .statistics_type = stash_type,
           .rows = product(x, 0, axis),
           .length = product(x, axis, rank),
           .epsilon = call.node().real("epsilon"),
           .scale_per_row = needs_broadcast(call, kScale, axis),
           .bias_per_row = needs_broadcast(call, kBias, axis)},
          statistics_shape,
          call.node().op == "RmsNorm"};
}

Tensor affine_operand(CpuCall& call, int input, bool per_row) {
  if (!call.has_input(input)) return {};
  const Tensor& operand = call.input(input);
  if (!per_row) return operand;
  return take_view(call, operand, broadcast_view(call.shape(input), call.shape(0)),
                   call.input(0).extents());
}

void layer_norm_cpu(CpuCall& call) {
  const auto [plan, statistics_shape, is_rms] = plan_layer_norm(call);
  const Tensor& x = call.input(0);
  const bool is_tuned = !call.wants_reference() && plan.type != DType::kFloat64 &&
                        plan.statistics_type == DType::kFloat32 && x.size() > 0;
  const DType type = is_tuned ? DType::kFloat32 : plan.type;
  LayerNormTensors tensors{
      .x = as_type(call, x, type),
      .scale = as_type(call, affine_operand(call, kScale, plan.scale_per_row), type),
      .bias = as_type(call, affine_operand(call, kBias, plan.bias_per_row), type),
      .y = type == plan.type ? call.output(0, type, x.extents()) : call.allocate(type, x.extents()),
      .mean = call.output(1, plan.statistics_type, statistics_shape),
      .inverse_deviation = call.output(2, plan.statistics_type, statistics_shape)};
  if (!is_tuned) return layer_norm_reference(plan, is_rms, tensors);
  layer_norm_tuned(plan, is_rms, tensors, call.threads());
  if (type != plan.type) call.set_output(0, as_type(call, tensors.y, plan.type));
}

[[maybe_unused]] DeviceRef affine_operand(CudaCall& call, int input, bool per_row) {
  if (!call.has_input(input)) return {};
  const DeviceTensor operand = call.input(input);
  if (!per_row) return operand.data;
  return copy_to_scratch(broadcast_view(operand.shape, call.shape(0)), operand.type, operand.data,
                         call.recorder());
}

void layer_norm_cuda(CudaCall& call) {
  const LayerNorm norm = plan_layer_norm(call);
  const LayerNormPlan& plan = norm.plan;
  const auto statistic = [&](int output) {
    if (!call.wants_output(output)) return DeviceRef{};
    return call.output(output, plan.statistics_type, norm.statistics_shape).data;
  };
  launch_layer_norm(plan, norm.is_rms,
                    {.x = call.input(0).data,
                     .scale = affine_operand(call, kScale, plan.scale_per_row),
                     .bias = affine_operand(call, kBias, plan.bias_per_row),
                     .y = call.output(0, plan.type, call.shape(0)).data,
                     .mean = statistic(1),
                     .inverse_deviation = statistic(2)},
                    call.recorder());
}

}  // namespace

void register_normalize(OpTable& table) {
  for (const std::string_view op : {"Softmax", "LogSoftmax"})
    table.add({.op = op, .cpu = softmax_cpu, .cuda = on_cuda(softmax_cuda), .rows = rows::softmax});
  table.add({.op = "Hardmax", .cpu = hardmax_cpu, .exact = true, .rows = rows::softmax});
  table.add({.op = "LayerNormalization",
             .first_opset = 17,
             .cpu = layer_norm_cpu,
             .cuda = on_cuda(layer_norm_cuda),
             .rows = rows::layer_norm});
  // It has LayerNormalization's inputs, outputs and attributes.
  table.add({.op = "RmsNorm",
             .domain = kInternalDomain,
             .cpu = layer_norm_cpu,
             .cuda = on_cuda(layer_norm_cuda),
             .rows = rows::layer_norm});
}

}  // namespace winnow
