// RNN, GRU and LSTM on float or double. The tensors are laid out as ONNX has them.
#pragma once

#include <functional>

#include "core/plans/recurrent.h"
#include "cpu_kernels/product.h"

namespace winnow {

struct RecurrentInputs {
  Tensor x;
  Tensor input_weights;
  Tensor hidden_weights;

  // These may be left undefined.
  Tensor bias;
  Tensor lengths;  // Of int32, each in [0, steps].
  Tensor initial_hidden;
  Tensor initial_cell;
  Tensor peepholes;

  // For an LSTM, in place of the two weights. It multiplies `count` rows by those of one direction,
  // for the input or else for the state.
  std::function<void(bool of_input, int64_t direction, const void* rows, int64_t count, void* y)>
      multiply_by_weights;
};

struct RecurrentOutputs {
  Tensor y;
  Tensor hidden;
  Tensor cell;
};

// Outputs past a sequence's length are zero, and so is the last state of an empty sequence.
void run_recurrent(const RecurrentPlan& plan, const RecurrentInputs& inputs,
                   RecurrentOutputs& outputs, Multiply multiply, CpuContext& context);

}  // namespace winnow
