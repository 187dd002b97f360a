#include "cpu_kernels/reference/topk.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/dispatch.h"
#include "core/elements.h"
#include "core/function_ref.h"

namespace winnow {
namespace {

// Compares the elements at two offsets.
using Less = FunctionRef<bool(int64_t, int64_t)>;

// NaN is the greatest number.
template <typename T>
bool is_less(T a, T b) {
  return !std::isnan(a) && (std::isnan(b) || a < b);
}

void select_rows(const TopKPlan& plan, Less less, const Tensor& x, Tensor& values,
                 std::span<int64_t> indices, CpuContext& context) {
  const int64_t length = plan.length.value(), inner = plan.inner.value(), k = plan.k.value();
  Scratch<int64_t> storage(context, length);
  const std::span<int64_t> order = storage.span();
  for (int64_t row = 0; row < plan.outer.value() * inner; ++row) {
    const auto offset = [&](int64_t index, int64_t axis_length) {
      return (row / inner * axis_length + index) * inner + row % inner;
    };
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      if (plan.largest) std::swap(a, b);
      return less(offset(a, length), offset(b, length));
    });
    for (int64_t rank = 0; rank < k; ++rank) {
      indices[offset(rank, k)] = order[rank];
      copy_elements(x, offset(order[rank], length), values, offset(rank, k), 1);
    }
  }
}

}  // namespace

void topk_reference(const TopKPlan& plan, const Tensor& x, Tensor& values, Tensor& indices,
                    CpuContext& context) {
  dispatch(NumberTypes{}, x.type(), [&]<typename T>() {
    const std::span<const T> numbers = x.values<T>();
    const auto less = [&](int64_t a, int64_t b) {
      return is_less<Wide<T>>(numbers[a], numbers[b]);
    };
    select_rows(plan, less, x, values, indices.mutable_values<int64_t>(), context);
  });
}

}  // namespace winnow
