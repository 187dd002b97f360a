#include "backend/ops/nn/matmul_plan.h"

#include "core/errors.h"

namespace winnow {
namespace {

Shape batch_of(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<int64_t>(std::ssize(shape), 2)};
}

// The stride along one axis, counted from the end, of a batch that may lack it or broadcast it.
int64_t broadcast_stride(const Shape& batch, std::size_t from_end) {
  if (from_end > batch.size() || batch[batch.size() - from_end] == 1) return 0;
  return product(std::span(batch).last(from_end - 1)).value();
}

std::vector<BatchAxis> merge_batch(const Shape& batch, const Shape& a, const Shape& b) {
  std::vector<BatchAxis> axes;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    BatchAxis axis{batch[i].value(), broadcast_stride(a, batch.size() - i),
                   broadcast_stride(b, batch.size() - i)};
    if (axis.length == 1) continue;
    if (!axes.empty() && axes.back().a_stride == axis.a_stride * axis.length &&
        axes.back().b_stride == axis.b_stride * axis.length) {
      axis.length = checked_mul(axis.length, axes.back().length);
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  return axes;
}

}  // namespace

ShapedMatMul plan_matmul(const Shape& a, const Shape& b) {
  if (a.empty() || b.empty() || a.back().value() != b[b.size() == 1 ? 0 : b.size() - 2].value())
    throw invalid("shapes {} and {} do not multiply", to_string(a), to_string(b));
  const Shape a_batch = batch_of(a);
  const Shape b_batch = batch_of(b);
  const Shape batch = broadcast(a_batch, b_batch);

  MatMulPlan plan{.rows = a.size() > 1 ? a[a.size() - 2] : Dim(1),
                  .depth = a.back().value(),
                  .columns = b.size() > 1 ? b.back().value() : 1};
  Shape result = batch;
  if (a.size() > 1) result.push_back(plan.rows);
  if (b.size() > 1) result.push_back(plan.columns);

  // Matrices that follow one another and share a right-hand side are one taller matrix.
  if (product(b_batch).value() == 1) {
    plan.rows = product(a_batch) * plan.rows;
  } else {
    plan.batch = merge_batch(batch, a_batch, b_batch);
    plan.rows = plan.rows.value();
    if (plan.batch.back().b_stride == 0) {
      const int64_t stacked = plan.batch.back().length;
      plan.batch.pop_back();
      plan.rows = plan.rows * stacked;
      for (BatchAxis& axis : plan.batch) axis.a_stride /= std::max<int64_t>(stacked, 1);
    }
  }
  return {plan, result};
}

}  // namespace winnow
