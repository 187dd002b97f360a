// cuDNN only sums. The steps around it fuse with one another, and with the nodes next to them.
#include <stdexcept>

#include "backend/ops/nn/conv_node.h"
#include "cuda_kernels/fusion/fusable_steps.h"
#include "cuda_kernels/nn/conv.h"
#include "cuda_kernels/nn/cudnn.h"

namespace winnow {
namespace {

DeviceTensor activate(const Activation& activation, const DeviceTensor& x, Recorder& recorder) {
  using enum Activation::Kind;
  const auto bound = [&](float value) {
    return DeviceTensor{DType::kFloat32, {}, recorder.constant(&value, sizeof(value))};
  };
  switch (activation.kind) {
    case kNone:
      return x;
    case kRelu:
      return apply_scalar_op(ScalarOp::kRelu, {x}, recorder);
    case kLeakyRelu:
      return apply_scalar_op(ScalarOp::kLeakyRelu, {x}, recorder, {activation.alpha});
    case kHardSwish:
      return apply_scalar_op(ScalarOp::kHardSwish, {x}, recorder);
    case kClip:
      return apply_scalar_op(ScalarOp::kClip, {x, bound(activation.alpha), bound(activation.beta)},
                             recorder);
    default:
      throw std::logic_error("no pass folds this activation into a convolution");
  }
}

}  // namespace

void conv_cuda(CudaCall& call) {
  if (const std::string lack = cudnn_lack(); !lack.empty()) return call.decline(lack);
  const ConvPlan plan = plan_conv_node(call);
  Recorder& recorder = call.recorder();
  const auto with_channels_last = [&](int input, bool already) {
    const DeviceTensor given = call.input(input);
    return already ? given
                   : dense_tensor(to_channels_last(given.shape), given.type, given.data, recorder);
  };
  const DeviceTensor x = with_channels_last(kConvImages, plan.x.channels_last);
  const DeviceTensor weights =
      with_channels_last(kConvWeights, call.node().flag("channels_last_weights"));
  auto [y, refusal] = is_transposed_conv(call.node())
                          ? launch_conv_transpose(plan, x, weights, recorder)
                          : launch_conv(plan, x, weights, recorder);
  if (!refusal.empty()) return call.decline(refusal);

  for (const int addend : {kConvBias, kConvResidual})
    if (call.has_input(addend))
      y = apply_scalar_op(ScalarOp::kAdd, {y, call.input(addend)}, recorder);
  y = activate(plan.activation, y, recorder);
  if (!plan.y.channels_last) y = dense_tensor(to_channels_first(y.shape), y.type, y.data, recorder);
  call.set_output(0, y);
}

}  // namespace winnow
