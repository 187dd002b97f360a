#include "backend/ops/matmul.h"
#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/device_math.h"
#include "backend/ops/nn/image_batch.h"
#include "backend/ops/nn/matmul_plan.h"
#include "backend/ops/nn/window.h"
#include "cpu_kernels/reference/sampling.h"
#include "cuda_kernels/nn/matmul.h"
#include "cuda_kernels/nn/sampling.h"

namespace winnow {
namespace {

enum Input : uint8_t { kX, kWeights, kOffsets, kBias, kMask };

// After checking the offsets and the mask against it.
int64_t offset_groups(const OpCall& call, const ConvPlan& plan) {
  const int64_t groups = positive(call.node(), "offset_group");
  if (plan.x.channels % groups != 0)
    throw invalid("{} channels do not split into {} offset groups", plan.x.channels, groups);
  Images per_tap = plan.y;
  per_tap.batch = call.shape(kX)[0].value();
  per_tap.channels = checked_mul(groups, plan.kernel_size);
  expect_shape(call, kMask, "the mask", per_tap.extents());
  per_tap.channels = checked_mul(per_tap.channels, std::ssize(plan.window));
  expect_shape(call, kOffsets, "the offsets", per_tap.extents());
  return groups;
}

void deform_conv_cpu(CpuCall& call) {
  const ConvPlan plan = plan_conv(call, kWeights, kBias);
  const int64_t groups = offset_groups(call, plan);
  compute_wide(call, plan.y.extents(), [&](Tensor& y) {
    deform_conv(plan, {wide_input(call, kX), wide_input(call, kWeights), wide_input(call, kBias)},
                {groups, wide_input(call, kOffsets), wide_input(call, kMask)}, y,
                multiply_for(call), call);
  });
}

// Samples the columns, and multiplies each group's weights by them.
void deform_conv_cuda(CudaCall& call) {
  const ConvPlan plan = plan_conv(call, kWeights, kBias);
  const int64_t groups = offset_groups(call, plan);
  const int64_t depth = checked_mul(plan.x.channels / plan.groups, plan.kernel_size);
  const Shape columns_shape{plan.x.batch, plan.groups, depth, plan.y.positions};
  const MatMulPlan product =
      plan_matmul({plan.groups, plan.y.channels / plan.groups, depth}, columns_shape).plan;
  if (decline_unless_cublas(call, product) ||
      decline_unless_pixels_fit(call, {plan.x, deformed_columns(plan, groups)}, plan.window))
    return;

  Recorder& recorder = call.recorder();
  const DeviceTensor x = call.input(kX);
  const auto scratch_for = [&](const Shape& shape) {
    return DeviceTensor{x.type, shape,
                        recorder.scratch(checked_mul(capacity(shape), dtype_size(x.type)))};
  };
  const DeviceRef columns = scratch_for(columns_shape).data;
  const DeviceRef mask = call.has_input(kMask) ? call.input(kMask).data : DeviceRef{};
  launch_deformed_columns(plan, x, {groups, call.input(kOffsets).data, mask}, columns, recorder);
  DeviceTensor y = scratch_for(to_shape(plan.y.extents()));
  launch_matmul(product, x.type, call.input(kWeights).data, columns, y.data, recorder);
  if (call.has_input(kBias)) {
    DeviceTensor bias = call.input(kBias);
    bias.shape.resize(y.shape.size() - 1, 1);
    y = apply_on_device(ScalarOp::kAdd, {y, bias}, recorder);
  }
  call.set_output(0, y);
}

}  // namespace

void register_deform_conv(OpTable& table) {
  table.add({.op = "DeformConv",
             .first_opset = 19,
             .cpu = deform_conv_cpu,
             .cuda = on_cuda(deform_conv_cuda),
             .cuda_takes = is_pixel_type,
             .cost = Cost::kHeavy});
}

}  // namespace winnow
