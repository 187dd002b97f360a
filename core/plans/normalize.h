#pragma once

#include "core/shape.h"

namespace winnow {

// Softmax or LogSoftmax along the middle axis of `lines`.
struct SoftmaxPlan {
  DType type;
  AxisSplit lines;
  bool logarithm;
};

// LayerNormalization of each row of a [rows, length] tensor.
struct LayerNormPlan {
  DType type;
  DType statistics_type;  // Of the Mean and InvStdDev outputs: float or bfloat16.
  Dim rows;
  Dim length;
  float epsilon;

  // Whether the operand has the input's shape. Otherwise it is one row, which all rows share.
  bool scale_per_row;
  bool bias_per_row;
};

// On the host as Tensors, or on the device as DeviceRefs. The bias may be absent, and so may the
// statistics on the device.
template <typename Storage>
struct LayerNormOperands {
  Storage x;
  Storage scale;
  Storage bias;
  Storage y;
  Storage mean;
  Storage inverse_deviation;
};

using LayerNormTensors = LayerNormOperands<Tensor>;

}  // namespace winnow
