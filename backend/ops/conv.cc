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
#include "cpu_kernels/tuned/conv_floats.h"
#include "cuda_kernels/nn/cudnn.h"
#include "graph/passes/images.h"

namespace winnow {
namespace {

Tensor rearranged(CpuCall& call, const Tensor& x, StridedView (*order)(const Shape&)) {
  const StridedView view = order(to_shape(x.extents()));
  return take_view(call, x, view, to_extents(view.extents));
}

Tensor expanded(CpuCall& call, const Tensor& x, const Shape& shape) {
  return take_view(call, x, broadcast_view(to_shape(x.extents()), shape), to_extents(shape));
}

// As ONNX has them.
Tensor plain_weights(CpuCall& call) {
  const Tensor weights = wide_input(call, kConvWeights);
  if (!call.node().flag("channels_last_weights")) return weights;
  return rearranged(call, weights, to_channels_first);
}

// The CPU's kernels take images in the layout of their result.
Tensor arranged_images(CpuCall& call, ConvPlan& plan) {
  const Tensor x = wide_input(call, kConvImages);
  if (std::exchange(plan.x.channels_last, plan.y.channels_last) == plan.y.channels_last) return x;
  return rearranged(call, x, plan.x.channels_last ? to_channels_last : to_channels_first);
}

Tensor packed_filters(CpuCall& call, const ConvPlan& plan) {
  const auto pack_into = [&](Tensor packed) {
    pack_filters(plan, plain_weights(call), packed, call.threads());
    return packed;
  };
  const Extents extents = packed_filter_extents(plan);
  if (!call.is_constant(kConvWeights)) return pack_into(call.allocate(DType::kFloat32, extents));
  // A copy that is kept stays out of the run's pool, where it could hold a block of twice its size.
  return call.prepared<Tensor>(
      [&] { return std::make_shared<Tensor>(pack_into(Tensor(DType::kFloat32, extents))); });
}

// Only a result with its channels last has a residual.
Tensor convolve(CpuCall& call, ConvPlan plan, const Tensor& residual) {
  const DType type = wide_type(call.type(kConvImages));
  const bool is_packed = !call.wants_reference() && type == DType::kFloat32 &&
                         !plan.window.empty() && call.input(kConvImages).size() > 0 &&
                         element_count(plan.y.extents()) > 0;
  const bool is_transposed = is_packed && !std::exchange(plan.y.channels_last, true);
  const ConvInputs inputs{arranged_images(call, plan),
                          is_packed ? packed_filters(call, plan) : plain_weights(call),
                          wide_input(call, kConvBias), residual};
  // A result that takes its residual's place finds that memory in cache.
  const bool is_in_place = is_packed && residual.type() == call.type(kConvImages) &&
                           call.may_overwrite(kConvResidual) && residual.data() != inputs.x.data();
  Tensor y = is_in_place
                 ? residual
                 : call.allocate(is_packed ? call.type(kConvImages) : type, plan.y.extents());
  if (is_packed) {
    conv_floats(plan, inputs, y, call);
  } else if (call.wants_reference()) {
    conv_reference(plan, inputs, y);
  } else {
    conv_by_products(plan, inputs, y, call);
  }
  if (is_transposed) y = rearranged(call, y, to_channels_first);
  return as_type(call, y, call.type(kConvImages));
}

void conv_cpu(CpuCall& call) {
  ConvPlan plan = plan_conv_node(call);
  const Tensor residual = wide_input(call, kConvResidual);
  if (!call.has_input(kConvResidual) || residual.extents() == plan.y.extents())
    return call.set_output(0, convolve(call, plan, residual));
  const Activation activation = std::exchange(plan.activation, {});
  const Tensor y = convolve(call, plan, {});
  const Shape both = broadcast(to_shape(y.extents()), call.shape(kConvResidual));
  Tensor sum = expanded(call, y, both);
  finish_conv(plan.y, {}, expanded(call, residual, both), activation, sum);
  call.set_output(0, sum);
}

void conv_transpose_cpu(CpuCall& call) {
  ConvPlan plan = plan_conv_node(call);
  const bool channels_last = std::exchange(plan.y.channels_last, false);
  const ConvInputs inputs{arranged_images(call, plan), plain_weights(call),
                          wide_input(call, kConvBias)};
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
