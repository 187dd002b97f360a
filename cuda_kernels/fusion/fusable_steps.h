// Steps around a library call, such as its bias. Each gives a new tensor in scratch, and fuses with
// its neighbours.
#pragma once

#include <initializer_list>

#include "core/plans/strided_view.h"
#include "core/scalar_ops.h"
#include "cuda_kernels/launch.h"

namespace winnow {

DeviceTensor scratch_tensor(DType type, Shape shape, Recorder& recorder);

// The operands have one type, and broadcast.
DeviceTensor apply_scalar_op(ScalarOp op, std::initializer_list<DeviceTensor> operands,
                             Recorder& recorder, ScalarParams params = {});

// The view's elements, which stay where they are if they follow one another.
DeviceTensor dense_tensor(const StridedView& view, DType type, DeviceRef source,
                          Recorder& recorder);

}  // namespace winnow
