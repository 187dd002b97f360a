#include "cpu_kernels/reference/conv.h"

#include <utility>

#include "backend/ops/layout.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/conv_node.h"
#include "backend/ops/nn/window.h"
#include "backend/ops/rows/rules.h"
#include "core/elements.h"
#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/conv.h"
#include "cuda_kernels/nn/cudnn.h"
#include "graph/passes/images.h"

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

Tensor rearranged(CpuCall& call, const Tensor& x, StridedView (*order)(const Shape&)) {
  const StridedView view = order(to_shape(x.extents()));
  return take_view(call, x, view, to_extents(view.extents));
}

Tensor expanded(CpuCall& call, const Tensor& x, const Shape& shape) {
  return take_view(call, x, broadcast_view(to_shape(x.extents()), shape), to_extents(shape));
}

// The CPU's kernels take weights as ONNX has them, and images in the layout of their result.
ConvInputs arranged_inputs(CpuCall& call, ConvPlan& plan) {
  ConvInputs inputs = conv_inputs(call, kConvBias);
  if (call.node().flag("channels_last_weights"))
    inputs.weights = rearranged(call, inputs.weights, to_channels_first);
  if (plan.x.channels_last != plan.y.channels_last) {
    plan.x.channels_last = plan.y.channels_last;
    inputs.x =
        rearranged(call, inputs.x, plan.x.channels_last ? to_channels_last : to_channels_first);
  }
  return inputs;
}

void conv_cpu(CpuCall& call) {
  ConvPlan plan = plan_conv_node(call);
  ConvInputs inputs = arranged_inputs(call, plan);
  const Tensor residual = wide_input(call, kConvResidual);
  if (!call.has_input(kConvResidual) || residual.extents() == plan.y.extents()) {
    inputs.residual = residual;
    return compute_wide(call, plan.y.extents(),
                        [&](Tensor& y) { convolve(call, plan, inputs, y); });
  }
  const Activation activation = std::exchange(plan.activation, {});
  Tensor y = call.allocate(DType::kFloat32, plan.y.extents());
  convolve(call, plan, inputs, y);
  const Shape both = broadcast(to_shape(y.extents()), call.shape(kConvResidual));
  Tensor sum = expanded(call, y, both);
  finish_conv(plan.y, {}, expanded(call, residual, both), activation, sum);
  call.set_output(0, sum);
}

void conv_transpose_cpu(CpuCall& call) {
  ConvPlan plan = plan_conv_node(call);
  const bool channels_last = std::exchange(plan.y.channels_last, false);
  const ConvInputs inputs = arranged_inputs(call, plan);
  Tensor y = call.allocate(inputs.x.type(), plan.y.extents());
  conv_transpose(plan, inputs, y, multiply_for(call), call);
  if (channels_last) y = rearranged(call, y, to_channels_last);
  call.set_output(0, as_type(call, y, call.type(0)));
}

std::string conv_lacks() {
  if constexpr (WINNOW_HAS_CUDA) return cudnn_lack();
  return "";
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
  for (const std::string_view domain : {std::string_view(), kInternalDomain}) {
    OpDef conv{.op = "Conv",
               .domain = domain,
               .cpu = conv_cpu,
               .cuda = on_cuda(conv_cuda),
               .cuda_takes = is_network_float,
               .cuda_lacks = conv_lacks,
               .cost = Cost::kHeavy,
               .slides_weights = true,
               .rows = rows::conv};
    table.add(conv);
    conv.op = "ConvTranspose";
    conv.cpu = conv_transpose_cpu;
    conv.rows = rows::image;
    table.add(conv);
  }
  table.add({.op = "Col2Im", .first_opset = 18, .cpu = col2im_cpu, .host_inputs = {1, 2}});
}

}  // namespace winnow
