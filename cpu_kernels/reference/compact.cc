#include "cpu_kernels/reference/compact.h"

#include <algorithm>
#include <compare>
#include <numeric>

#include "core/dispatch.h"
#include "core/elements.h"

namespace winnow {
namespace {

using ComparableTypes = decltype(NumberAndBoolTypes{} + Types<std::string>{});

// The elements as a flat tensor, with each complex number as two reals.
Tensor parts_of(const Tensor& x) {
  if (x.type() != DType::kComplex64 && x.type() != DType::kComplex128) return x.view({x.size()});
  const DType part = x.type() == DType::kComplex64 ? DType::kFloat32 : DType::kFloat64;
  return {part, {2 * x.size()}, const_cast<void*>(x.data()), x.owner()};
}

int64_t parts_per_element(const Tensor& x, const Tensor& parts) {
  return dtype_size(x.type()) / dtype_size(parts.type());
}

void mark_nonzero(const Tensor& x, std::span<bool> marks) {
  const Tensor parts = parts_of(x);
  const int64_t width = parts_per_element(x, parts);
  dispatch(ComparableTypes{}, parts.type(), [&]<typename T>() {
    const T* part = parts.values<T>().data();
    for (bool& mark : marks) {
      mark = part[0] != Wide<T>() || part[width - 1] != Wide<T>();
      part += width;
    }
  });
}

template <typename T>
std::weak_ordering compare(const T& a, const T& b) {
  if (a < b) return std::weak_ordering::less;
  if (b < a) return std::weak_ordering::greater;
  return (a != a) <=> (b != b);  // NOLINT(misc-redundant-expression): true of a NaN.
}

using SliceOrder = FunctionRef<std::weak_ordering(int64_t, int64_t)>;

// Sets leaders[i] to the first position whose slice equals slice i. Leaves in `order` the
// positions sorted by their slices.
void find_leaders(SliceOrder compare_slices, std::span<int64_t> order, std::span<int64_t> leaders) {
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    const std::weak_ordering ordering = compare_slices(a, b);
    return std::is_eq(ordering) ? a < b : std::is_lt(ordering);
  });
  for (int64_t i = 0; i < std::ssize(order); ++i) {
    const bool repeats = i > 0 && std::is_eq(compare_slices(order[i - 1], order[i]));
    leaders[order[i]] = repeats ? leaders[order[i - 1]] : order[i];
  }
}

void find_leaders(const AxisSplit& slices, const Tensor& x, std::span<int64_t> order,
                  std::span<int64_t> leaders) {
  const Tensor parts = parts_of(x);
  const int64_t width = x.size() == 0 ? 0 : slices.inner.value() * parts_per_element(x, parts);
  const int64_t pitch = slices.length.value() * width;
  dispatch(ComparableTypes{}, parts.type(), [&]<typename T>() {
    const auto values = parts.values<T>();
    const auto compare_slices = [&](int64_t a, int64_t b) {
      for (int64_t base = 0; base < std::ssize(values); base += pitch) {
        for (int64_t at = base; at < base + width; ++at) {
          const std::weak_ordering ordering =
              compare(values[at + a * width], values[at + b * width]);
          if (std::is_neq(ordering)) return ordering;
        }
      }
      return std::weak_ordering::equivalent;
    };
    find_leaders(compare_slices, order, leaders);
  });
}

}  // namespace

Tensor nonzero_reference(const Tensor& x, CpuContext& context) {
  Scratch<bool> scratch(context, x.size());
  const auto marks = scratch.span();
  mark_nonzero(x, marks);
  const int64_t count = std::count(marks.begin(), marks.end(), true);

  Tensor result = context.allocate(DType::kInt64, {x.rank(), count});
  const auto indices = result.mutable_values<int64_t>();
  Extents index(x.rank(), 0);
  int64_t found = 0;
  for (const bool mark : marks) {
    if (mark) {
      for (int axis = 0; axis < x.rank(); ++axis) indices[axis * count + found] = index[axis];
      ++found;
    }
    advance(index, x.extents());
  }
  return result;
}

UniqueSlices unique_reference(const UniquePlan& plan, const Tensor& x, CpuContext& context) {
  const int64_t length = plan.slices.length.value();
  Scratch<int64_t> order(context, length);
  Scratch<int64_t> leaders(context, length);
  find_leaders(plan.slices, x, order.span(), leaders.span());

  int64_t distinct = 0;
  for (int64_t i = 0; i < length; ++i) distinct += leaders[i] == i ? 1 : 0;
  UniqueSlices result{context.allocate(DType::kInt64, {distinct}),
                      context.allocate(DType::kInt64, {length}),
                      context.allocate(DType::kInt64, {distinct})};
  const auto first_positions = result.first_positions.mutable_values<int64_t>();
  const auto inverse = result.inverse.mutable_values<int64_t>();
  const auto counts = result.counts.mutable_values<int64_t>();

  // In either order, a leader comes before the slices that equal it.
  for (int64_t step = 0, next = 0; step < length; ++step) {
    const int64_t at = plan.sorted ? order[step] : step;
    if (leaders[at] == at) {
      first_positions[next] = at;
      counts[next] = 0;
      inverse[at] = next++;
    }
    inverse[at] = inverse[leaders[at]];
    ++counts[inverse[at]];
  }
  return result;
}

}  // namespace winnow
