#include "cuda_kernels/fusion/fusable_steps.h"

#include "core/errors.h"
#include "cuda_kernels/fusion/fusable.h"

namespace winnow {

DeviceTensor scratch_tensor(DType type, Shape shape, Recorder& recorder) {
  const DeviceRef data = recorder.scratch(checked_mul(capacity(shape), dtype_size(type)));
  return {type, std::move(shape), data};
}

DeviceTensor apply_scalar_op(ScalarOp op, std::initializer_list<DeviceTensor> operands,
                             Recorder& recorder, ScalarParams params) {
  ElementwisePlan plan{op, params, operands.begin()->type};
  std::vector<DeviceRef> inputs;
  for (const DeviceTensor& operand : operands) {
    plan.shape = broadcast(plan.shape, operand.shape);
    plan.operands.push_back({operand.type, operand.shape});
    inputs.push_back(operand.data);
  }
  DeviceTensor result = scratch_tensor(plan.type, plan.shape, recorder);
  launch_fusable({plan, plan.type, inputs, result.data}, recorder);
  return result;
}

DeviceTensor dense_tensor(const StridedView& view, DType type, DeviceRef source,
                          Recorder& recorder) {
  if (capacity(view.extents) == 0) return scratch_tensor(type, view.extents, recorder);
  if (view.offset.is_known() && is_contiguous(view))
    return {type, view.extents, source + view.offset.value() * dtype_size(type)};
  DeviceTensor result = scratch_tensor(type, view.extents, recorder);
  launch_fusable({view, type, {source}, result.data}, recorder);
  return result;
}

}  // namespace winnow
