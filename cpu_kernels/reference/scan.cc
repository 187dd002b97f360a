#include "cpu_kernels/reference/scan.h"

#include <utility>

#include "core/reduce_dispatch.h"
#include "cpu_kernels/reference/lines.h"

namespace winnow {
namespace {

template <typename T, typename Combine>
void scan(const ScanPlan& plan, std::span<const T> x, std::span<T> y, Accumulator<T> start,
          Combine combine) {
  if (y.empty()) return;
  for_each_line(plan.lines, [&](const Line& line) {
    Accumulator<T> total = start;
    for (int64_t step = 0; step < line.length; ++step) {
      const int64_t at = line.offset(plan.reverse ? line.length - 1 - step : step);
      const auto before = std::exchange(total, combine(total, Accumulator<T>(x[at])));
      y[at] = T(plan.exclusive ? before : total);
    }
  });
}

}  // namespace

void cumsum_reference(const ScanPlan& plan, const Tensor& x, Tensor& y) {
  dispatch(SummableTypes{}, plan.type, [&]<typename T>() {
    scan(plan, x.values<T>(), y.mutable_values<T>(), scan_start<Accumulator<T>>(plan.exclusive),
         [](auto a, auto b) { return a + b; });
  });
}

void cumprod_reference(const ScanPlan& plan, const Tensor& x, Tensor& y) {
  dispatch(SummableTypes{}, plan.type, [&]<typename T>() {
    scan(plan, x.values<T>(), y.mutable_values<T>(), 1, [](auto a, auto b) { return a * b; });
  });
}

}  // namespace winnow
