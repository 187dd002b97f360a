#include "cpu_kernels/reference/conv.h"

#include <array>

#include "backend/ops/layout.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/window.h"
#include "backend/ops/rows/rules.h"
#include "core/elements.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/conv.h"

namespace winnow {
namespace {

ConvInputs conv_inputs(CpuCall& call, int bias) {
  return {wide_input(call, 0), wide_input(call, 1), wide_input(call, bias)};
}

void convolve(CpuCall& call, const ConvPlan& plan, const ConvInputs& inputs, Tensor& y) {
  if (call.wants_reference()) return conv_reference(plan, inputs, y);
  if (!onednn_conv(plan, inputs, y, onednn_cache(call), call))
    conv_by_products(plan, inputs, y, call);
}

void conv_cpu(CpuCall& call) {
  const ConvPlan plan = plan_conv(call, 1, 2);
  compute_wide(call, plan.y.extents(),
               [&](Tensor& y) { convolve(call, plan, conv_inputs(call, 2), y); });
}

Tensor with_channels_last(CpuCall& call, const Tensor& x, const Images& images) {
  const StridedView planes = dense_view({images.batch, images.channels, images.positions});
  return take_view(call, x, permuted(planes, std::array{0, 2, 1}), images.extents());
}

Tensor expanded(CpuCall& call, const Tensor& x, const Shape& shape) {
  return take_view(call, x, broadcast_view(to_shape(x.extents()), shape), to_extents(shape));
}

// On floats, with the result's channels last: activation(x * weights + bias + residual).
void folded_conv_cpu(CpuCall& call) {
  enum Input : uint8_t { kX, kWeights, kBias, kResidual };
  const Node& node = call.node();
  ConvPlan plan = plan_conv(call, kWeights, kBias);
  ConvInputs inputs = conv_inputs(call, kBias);
  if (!plan.x.channels_last) {
    plan.x.channels_last = plan.y.channels_last = true;
    inputs.x = with_channels_last(call, inputs.x, plan.x);
  }
  const Activation activation{static_cast<Activation::Kind>(node.integer("activation", 0)),
                              node.real("alpha", 0), node.real("beta", 0)};
  const Tensor residual = wide_input(call, kResidual);
  Tensor y = call.output(0, DType::kFloat32, plan.y.extents());
  if (!call.has_input(kResidual) || residual.extents() == y.extents()) {
    plan.activation = activation;
    inputs.residual = residual;
    return convolve(call, plan, inputs, y);
  }
  convolve(call, plan, inputs, y);
  const Shape both = broadcast(to_shape(y.extents()), call.shape(kResidual));
  Tensor sum = expanded(call, y, both);
  finish_conv(plan.y, {}, expanded(call, residual, both), activation, sum);
  call.set_output(0, sum);
}

void conv_transpose_cpu(CpuCall& call) {
  const ConvPlan plan = plan_conv_transpose(call);
  compute_wide(call, plan.y.extents(), [&](Tensor& y) {
    conv_transpose(plan, conv_inputs(call, 2), y, multiply_for(call), call);
  });
}

void col2im_cpu(CpuCall& call) {
  const Extents columns = input_extents(call, 0);
  const Extents image = call.integers(1);
  const Extents block = call.integers(2);
  element_count(image);
  const Window window = slide_window(call.node(), block, image);
  const int64_t block_size = element_count(block);
  const int64_t places = element_count(each_axis(window, &WindowAxis::places));
  if (columns.size() != 3 || columns[1] % block_size != 0 || columns[2] != places)
    throw invalid("an input of shape {} does not hold {} blocks of shape {}", to_string(columns),
                  places, to_string(block));
  const Images images = make_images(columns[0], columns[1] / block_size, image);
  compute_wide(call, images.extents(), [&](Tensor& y) {
    fill_zero(y);
    add_columns(window,
                wide_input(call, 0).view({images.batch * images.channels, block_size, places}), y);
  });
}

}  // namespace

void register_conv(OpTable& table) {
  table.add({.op = "Conv", .cpu = conv_cpu, .cost = Cost::kHeavy, .rows = rows::conv});
  table.add({.op = "Conv",
             .domain = kInternalDomain,
             .cpu = folded_conv_cpu,
             .cost = Cost::kHeavy,
             .rows = rows::conv});
  table.add({.op = "ConvTranspose",
             .cpu = conv_transpose_cpu,
             .cost = Cost::kHeavy,
             .rows = rows::image});
  table.add({.op = "Col2Im", .first_opset = 18, .cpu = col2im_cpu, .host_inputs = {1, 2}});
}

}  // namespace winnow
