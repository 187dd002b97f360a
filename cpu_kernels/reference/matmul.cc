#include "cpu_kernels/reference/matmul.h"

#include <cmath>

#include "cpu_kernels/reference/wide.h"
#include "cpu_kernels/tuned/grain.h"

namespace winnow {
namespace {

template <typename T>
void multiply_as(const Product& product) {
  using Sum = std::conditional_t<std::is_integral_v<T>, T, double>;
  const auto element = [](const MatrixRef& matrix, int64_t row, int64_t column) -> Sum {
    return static_cast<const T*>(
        matrix.data)[row * matrix.row_stride + column * matrix.column_stride];
  };
  for (int64_t row = 0; row < product.rows; ++row) {
    for (int64_t column = 0; column < product.columns; ++column) {
      Sum sum = 0;
      for (int64_t k = 0; k < product.depth; ++k)
        sum += element(product.a, row, k) * element(product.b, k, column);
      static_cast<T*>(product.y)[row * product.y_row_stride + column] = T(sum);
    }
  }
}

MatrixRef matrix_of(const Tensor& stack, int64_t index, int64_t rows, int64_t columns,
                    bool transposed) {
  const void* data =
      static_cast<const char*>(stack.data()) + index * rows * columns * dtype_size(stack.type());
  return transposed ? MatrixRef{data, 1, rows} : MatrixRef{data, columns, 1};
}

// By elimination with partial pivoting, which overwrites the matrix.
double determinant(std::span<double> matrix, int64_t size) {
  const auto row = [&](int64_t i) { return matrix.subspan(i * size, size); };
  double result = 1;
  for (int64_t column = 0; column < size; ++column) {
    int64_t pivot = column;
    for (int64_t i = column + 1; i < size; ++i)
      if (!(std::abs(row(i)[column]) <= std::abs(row(pivot)[column]))) pivot = i;
    if (row(pivot)[column] == 0) return 0;
    if (pivot != column) {
      std::swap_ranges(row(pivot).begin(), row(pivot).end(), row(column).begin());
      result = -result;
    }
    result *= row(column)[column];
    for (int64_t i = column + 1; i < size; ++i) {
      const double factor = row(i)[column] / row(column)[column];
      for (int64_t j = column + 1; j < size; ++j) row(i)[j] -= factor * row(column)[j];
    }
  }
  return result;
}

// Gauss-Jordan with partial pivoting, on [size, 2 * size], until the left half is the identity.
void eliminate(double* rows, int64_t size) {
  const int64_t width = 2 * size;
  for (int64_t step = 0; step < size; ++step) {
    double* const pivot = rows + step * width;
    double* best = pivot;
    for (double* row = pivot; row != rows + size * width; row += width)
      if (std::abs(row[step]) > std::abs(best[step])) best = row;
    if (best != pivot) std::swap_ranges(pivot, pivot + width, best);
    std::transform(pivot, pivot + width, pivot, [by = pivot[step]](double x) { return x / by; });
    for (double* row = rows; row != rows + size * width; row += width)
      if (row != pivot)
        std::transform(row, row + width, pivot, row,
                       [times = row[step]](double x, double y) { return x - times * y; });
  }
}

}  // namespace

void multiply_reference(const Product& product, CpuContext&) {
  dispatch(WideTypes{}, product.type, [&]<typename T>() { multiply_as<T>(product); });
}

void matmul(const MatMulPlan& plan, const Tensor& a, const Tensor& b, Tensor& y, Multiply multiply,
            CpuContext& context) {
  if (y.size() == 0) return;
  const int64_t rows = plan.rows.value();
  const int64_t result_bytes = y.bytes() / plan.products();
  const int64_t grain = grain_for(result_bytes + a.bytes() / plan.products());
  context.threads().parallel_for(plan.products(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const MatMulPlan::Operands operands = plan.operands(i);
      multiply({.type = y.type(),
                .rows = rows,
                .depth = plan.depth,
                .columns = plan.columns,
                .a = matrix_of(a, operands.a, rows, plan.depth, plan.a_transposed),
                .b = matrix_of(b, operands.b, plan.depth, plan.columns, plan.b_transposed),
                .y = static_cast<char*>(y.mutable_data()) + i * result_bytes,
                .y_row_stride = plan.columns},
               context);
    }
  });
}

void scale_and_add_bias(Tensor& y, float alpha, const Tensor& bias, float beta) {
  const bool has_bias = bias.type() != DType::kUndefined;
  if (y.size() == 0 || (!has_bias && alpha == 1)) return;
  const int64_t columns = y.extents().back();
  const int64_t bias_columns = bias.rank() > 0 ? bias.extents().back() : 1;
  const int64_t column_step = bias_columns > 1 ? 1 : 0;
  const auto bias_row = [&](int64_t row) {
    int64_t offset = 0, stride = bias_columns;
    for (int back = 2; back <= bias.rank(); ++back) {
      const int64_t length = y.extents().end()[-back], own = bias.extents().end()[-back];
      if (own > 1) offset += row % length * stride;
      row /= length;
      stride *= own;
    }
    return offset;
  };
  dispatch(WideTypes{}, y.type(), [&]<typename T>() {
    const auto addends = values_if_any<T>(bias);
    T* result = y.mutable_values<T>().data();
    for (int64_t row = 0; row < y.size() / columns; ++row) {
      const int64_t first = bias_row(row);
      for (int64_t column = 0; column < columns; ++column, ++result) {
        *result *= T(alpha);
        if (has_bias) *result += T(beta) * addends[first + column * column_step];
      }
    }
  });
}

void inverses(const Tensor& x, Tensor& y, CpuContext& context) {
  if (y.size() == 0) return;
  const int64_t size = x.extents().back();
  Scratch<double> rows(context, 2 * size * size);
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    for (int64_t first = 0; first < y.size(); first += size * size) {
      std::ranges::fill(rows.span(), 0);
      for (int64_t row = 0; row < size; ++row) {
        std::copy_n(&x.values<T>()[first + row * size], size, &rows[2 * row * size]);
        rows[2 * row * size + size + row] = 1;
      }
      eliminate(rows.data(), size);
      for (int64_t row = 0; row < size; ++row)
        std::copy_n(&rows[2 * row * size + size], size, &y.mutable_values<T>()[first + row * size]);
    }
  });
}

void determinants(const Tensor& x, Tensor& y, CpuContext& context) {
  if (y.size() == 0) return;
  const int64_t size = x.extents().back();
  Scratch<double> matrix(context, size * size);
  dispatch(WideFloatTypes{}, x.type(), [&]<typename T>() {
    for (int64_t i = 0; i < y.size(); ++i) {
      std::copy_n(x.values<T>().begin() + i * size * size, size * size, matrix.data());
      y.mutable_values<T>()[i] = T(determinant(matrix.span(), size));
    }
  });
}

}  // namespace winnow
