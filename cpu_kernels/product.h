// One matrix product: the step that MatMul, Einsum, recurrent layers and others are built on.
#pragma once

#include "core/cpu_context.h"
#include "core/portable.h"

namespace winnow {

// Strides count elements.
struct MatrixRef {
  const void* data;
  int64_t row_stride;
  int64_t column_stride;

  MatrixRef transposed() const { return {data, column_stride, row_stride}; }
};

// y[rows, columns] = a[rows, depth] * b[depth, columns], in float, double or uint64.
struct Product {
  DType type;
  int64_t rows;
  int64_t depth;
  int64_t columns;
  MatrixRef a;
  MatrixRef b;
  void* y;
  int64_t y_row_stride;
};

using Multiply = void (*)(const Product&, CpuContext&);

void multiply_reference(const Product& product, CpuContext& context);
void multiply_tuned(const Product& product, CpuContext& context);

}  // namespace winnow
