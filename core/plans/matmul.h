#pragma once

#include <vector>

#include "core/dim.h"

namespace winnow {

// One axis over which matrix products repeat. Strides count matrices, and 0 broadcasts.
struct BatchAxis {
  int64_t length;
  int64_t a_stride;
  int64_t b_stride;
};

// y[batch..., rows, columns] = a[batch..., rows, depth] * b[batch..., depth, columns]
struct MatMulPlan {
  std::vector<BatchAxis> batch;  // With no axis of length 1, and merged where strides allow.
  Dim rows = 0;                  // Known, unless there is no batch and `a` is not transposed.
  int64_t depth = 0;
  int64_t columns = 0;
  bool a_transposed = false;  // Stored as [depth, rows].
  bool b_transposed = false;  // Stored as [columns, depth].

  int64_t products() const {
    int64_t count = 1;
    for (const BatchAxis& axis : batch) count *= axis.length;
    return count;
  }

  struct Operands {
    int64_t a = 0;
    int64_t b = 0;
  };

  // Which matrices a product reads.
  Operands operands(int64_t product) const {
    Operands matrices;
    for (auto axis = batch.rbegin(); axis != batch.rend(); ++axis) {
      matrices.a += product % axis->length * axis->a_stride;
      matrices.b += product % axis->length * axis->b_stride;
      product /= axis->length;
    }
    return matrices;
  }
};

}  // namespace winnow
