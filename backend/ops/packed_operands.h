// What the definitions of the quantised products share.
#pragma once

#include "backend/ops/op.h"
#include "cpu_kernels/quantized_products.h"

namespace winnow {

// The input in panels, in a new tensor.
Tensor packed_input(CpuCall& call, int input, const PanelPlan& plan);

void multiply_integers(CpuCall& call, const IntegerProduct& product);

// Null, or no buffer, where the input is left out.
template <typename T>
const T* elements_if_any(const CpuCall& call, int input) {
  return call.has_input(input) ? static_cast<const T*>(call.input(input).data()) : nullptr;
}
DeviceRef buffer_if_any(CudaCall& call, int input);

}  // namespace winnow
