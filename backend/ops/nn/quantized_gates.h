#pragma once

#include <array>

#include "backend/ops/op.h"

namespace winnow {

// The products of DynamicQuantizeLSTM, as RecurrentInputs::multiply_by_weights. Each quantises its
// rows as DynamicQuantizeLinear does, and multiplies bytes.
class QuantizedGates {
 public:
  // The node's inputs for weights of [directions, depth, columns]. Zero points follow the scales.
  struct Side {
    int weights;
    int scales;
  };

  QuantizedGates(CpuCall& call, Side input, Side hidden);

  void operator()(bool of_input, int64_t direction, const void* rows, int64_t count, void* y) const;

 private:
  CpuCall& call_;
  std::array<Side, 2> sides_;
  std::array<Tensor, 2> panels_;
};

}  // namespace winnow
