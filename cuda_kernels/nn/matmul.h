// Matrix products through cuBLAS, which is loaded on first use. Sums are kept in float, or in
// double for doubles. TF32 is used only where the tuning entry "matmul_tf32" asks for it.
#pragma once

#include <string>

#include "core/plans/matmul.h"
#include "cuda_kernels/launch.h"

namespace winnow {

// Why cuBLAS cannot compute this, or nothing. Ask before launching.
std::string cublas_refusal(const MatMulPlan& plan);

// A row-major matrix, which may be part of a wider one.
struct DeviceMatrix {
  DeviceRef data;
  int64_t row_stride;       // Between the rows as they are stored, in elements.
  bool transposed = false;  // Whether those are the operand's columns.
};

// y[rows, columns] = alpha * a[rows, depth] * b[depth, columns], with no size of 0. The result is
// dense, and so are the operands of a batch.
struct DeviceProduct {
  DType type;  // One of the four usual floats.
  int64_t rows;
  int64_t depth;
  int64_t columns;
  DeviceMatrix a;
  DeviceMatrix b;
  DeviceRef y;
  float alpha = 1;
  std::vector<BatchAxis> batch;
};

void launch_product(const DeviceProduct& product, Recorder& recorder);

// Takes any sizes. Where the row count is on the device, all rows of the capacity are multiplied:
// what the spare ones hold reaches only spare rows of the result. Throws SizeOnDevice where that
// would waste too much work.
void launch_matmul(const MatMulPlan& plan, DType type, DeviceRef a, DeviceRef b, DeviceRef y,
                   Recorder& recorder, float alpha = 1);

}  // namespace winnow
