#include "backend/ops/nn/device_math.h"

#include "core/errors.h"
#include "cuda_kernels/fusion/fusable.h"

namespace winnow {
namespace {

DeviceTensor apply(ScalarOp op, DType type, std::initializer_list<DeviceTensor> operands,
                   Recorder& recorder) {
  ElementwisePlan plan{op, {}, type};
  std::vector<DeviceRef> inputs;
  for (const DeviceTensor& operand : operands) {
    plan.shape = broadcast(plan.shape, operand.shape);
    plan.operands.push_back({operand.type, operand.shape});
    inputs.push_back(operand.data);
  }
  const DeviceRef y = recorder.scratch(checked_mul(capacity(plan.shape), dtype_size(type)));
  launch_fusable({plan, type, inputs, y}, recorder);
  return {type, plan.shape, y};
}

}  // namespace

DeviceTensor apply_on_device(ScalarOp op, std::initializer_list<DeviceTensor> operands,
                             Recorder& recorder) {
  return apply(op, operands.begin()->type, operands, recorder);
}

DeviceTensor cast_on_device(const DeviceTensor& x, DType type, Recorder& recorder) {
  return x.type == type ? x : apply(ScalarOp::kCast, type, {x}, recorder);
}

}  // namespace winnow
