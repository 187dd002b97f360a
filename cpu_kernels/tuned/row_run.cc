#include "cpu_kernels/tuned/row_run.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/row_run.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

// It has no branch, so that the compiler vectorises it. Sums wrap, since a bad index may be huge.
template <int kDepth, typename Index>
bool find_at_depth(const RowRun& run, const Index* HWY_RESTRICT indices, int64_t count,
                   int64_t* HWY_RESTRICT rows) {
  std::array<RowAxis, kDepth> axes;
  std::copy_n(run.axes.begin(), kDepth, axes.begin());
  const uint64_t step = run.step;
  uint64_t base = run.base;
  int64_t signs = 0;
  for (int64_t i = 0; i < count; ++i, base += step) {
    uint64_t row = base;
    for (int k = 0; k < kDepth; ++k) {
      const int64_t index = indices[i * kDepth + k];
      const uint64_t wrapped = index + (index < 0 ? axes[k].extent : 0);
      signs |= wrapped | (axes[k].extent - 1 - wrapped);
      row += wrapped * axes[k].stride;
    }
    rows[i] = row;
  }
  return signs >= 0;
}

template <typename Index>
bool find_by(const RowRun& run, const Index* indices, std::span<int64_t> rows) {
  constexpr std::array kByDepth = {find_at_depth<1, Index>, find_at_depth<2, Index>,
                                   find_at_depth<3, Index>, find_at_depth<4, Index>};
  static_assert(kByDepth.size() == RowRun::kMaxDepth);
  return kByDepth[run.axes.size() - 1](run, indices, std::ssize(rows), rows.data());
}

}  // namespace

bool find_by_int32(const RowRun& run, const int32_t* indices, std::span<int64_t> rows) {
  return find_by(run, indices, rows);
}

bool find_by_int64(const RowRun& run, const int64_t* indices, std::span<int64_t> rows) {
  return find_by(run, indices, rows);
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(find_by_int32);
HWY_EXPORT(find_by_int64);

bool find_rows(const RowRun& run, const int32_t* indices, std::span<int64_t> rows) {
  return HWY_DYNAMIC_DISPATCH(find_by_int32)(run, indices, rows);
}

bool find_rows(const RowRun& run, const int64_t* indices, std::span<int64_t> rows) {
  return HWY_DYNAMIC_DISPATCH(find_by_int64)(run, indices, rows);
}

}  // namespace winnow
#endif
