#include "cpu_kernels/tuned/scan.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/dispatch.h"
#include "core/reducers.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/scan.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu_kernels/tuned/wide_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

// A row is summed in blocks, each from nothing, so that threads can share it.
constexpr int64_t kBlockLength = 1 << 14;

// About a page of each row: threads that share pages spoil each other's prefetching.
constexpr int64_t kStripColumns = 1024;
constexpr int64_t kFewColumns = 32;
constexpr int kRowsAtOnce = 8;

template <typename T>
class CumSum {
 public:
  CumSum(const ScanPlan& plan, const T* x, T* y)
      : outer_(plan.lines.outer.value()),
        length_(plan.lines.length.value()),
        inner_(plan.lines.inner.value()),
        exclusive_(plan.exclusive),
        reverse_(plan.reverse),
        x_(x),
        y_(y) {}

  void run(CpuContext& context) const {
    ThreadPool& threads = context.threads();
    if (inner_ > 1) return sum_columns(threads);
    if (outer_ < threads.size() && length_ >= 4 * kBlockLength) return share_rows(context);
    threads.parallel_for(outer_, grain_for(length_ * sizeof(T)), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        Sum carry = scan_start<Sum>(exclusive_);
        for (int64_t first = 0; first < length_; first += kBlockLength)
          carry += sum_block</*kStores=*/true>(row, first, carry);
      }
    });
  }

 private:
  using Sum = Wide<T>;

  // Gives the total of a block, which starts `first` steps along its row.
  template <bool kStores>
  HWY_INLINE Sum sum_block(int64_t row, int64_t first, Sum carry) const {
    const int64_t at = row * length_ + (reverse_ ? length_ - 1 - first : first);
    const int64_t count = std::min(length_ - first, kBlockLength);
    // The usual kind gets a loop of its own, with no branch.
    if (kStores && !exclusive_ && !reverse_)
      return sum_run<kStores>(x_ + at, y_ + at, count, carry, false, false);
    return sum_run<kStores>(x_ + at, y_ + at, count, carry, exclusive_, reverse_);
  }

  // Wider vectors would gain little, since shifts across their halves are slow, and would add in
  // another order.
  template <bool kStores>
  HWY_INLINE static Sum sum_run(const T* x, T* y, int64_t count, Sum carry, bool exclusive,
                                bool reverse) {
    const hn::Full128<Sum> d;
    constexpr int kLanes = hn::MaxLanes(d), kVectorsAtOnce = 4;
    const int64_t direction = reverse ? -1 : 1;
    const auto nothing = hn::Set(d, empty_sum<Sum>());
    const auto carries = hn::Set(d, carry);
    auto totals = nothing;
    int64_t at = 0;
    const auto sum_vector = [&]() HWY_ATTR {
      const int64_t lowest = reverse ? at - (kLanes - 1) : at;
      auto sums = load_wide(d, x + lowest);
      if (reverse) sums = hn::Reverse(d, sums);
      sums = hn::Add(sums, hn::CombineShiftRightLanes<kLanes - 1>(d, sums, nothing));
      if constexpr (kLanes == 4) sums = hn::Add(sums, hn::ConcatLowerLower(d, sums, nothing));
      const auto before = hn::Add(carries, totals);
      totals = hn::Add(totals, hn::Broadcast<kLanes - 1>(sums));
      if constexpr (kStores) {
        if (exclusive) sums = hn::CombineShiftRightLanes<kLanes - 1>(d, sums, nothing);
        sums = hn::Add(before, sums);
        store_narrow(reverse ? hn::Reverse(d, sums) : sums, d, y + lowest);
      }
      at += direction * kLanes;
    };
    for (; count >= kVectorsAtOnce * kLanes; count -= kVectorsAtOnce * kLanes) {
      prefetch(x + at, direction * kPrefetchDistance);
      if constexpr (kStores) prefetch(y + at, direction * kPrefetchDistance);
      HWY_UNROLL(4)
      for (int i = 0; i < kVectorsAtOnce; ++i) sum_vector();
    }
    for (; count >= kLanes; count -= kLanes) sum_vector();
    Sum total = hn::GetLane(totals);
    for (; count > 0; --count, at += direction) {
      const Sum before = std::exchange(total, total + Sum(x[at]));
      if constexpr (kStores) y[at] = T(carry + (exclusive ? before : total));
    }
    return total;
  }

  // For too few rows: finds the blocks' totals first.
  void share_rows(CpuContext& context) const {
    const int64_t blocks = ceil_div(length_, kBlockLength);
    Scratch<Sum> carries(context, outer_ * blocks);
    context.threads().parallel_for(outer_ * blocks, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        carries[i] = sum_block</*kStores=*/false>(i / blocks, i % blocks * kBlockLength, 0);
    });
    for (int64_t row = 0; row < outer_; ++row) {
      Sum carry = scan_start<Sum>(exclusive_);
      for (Sum& total : carries.span().subspan(row * blocks, blocks))
        total = std::exchange(carry, carry + total);
    }
    context.threads().parallel_for(outer_ * blocks, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        sum_block</*kStores=*/true>(i / blocks, i % blocks * kBlockLength, carries[i]);
    });
  }

  // Each column is summed in serial order, however the columns are cut into strips.
  void sum_columns(ThreadPool& threads) const {
    const int64_t width = std::min(inner_, kStripColumns);
    const int64_t strips = ceil_div(inner_, width);
    const int64_t grain = grain_for(length_ * width * sizeof(T));
    threads.parallel_for(outer_ * strips, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % strips * width;
        sum_strip(i / strips * length_ * inner_ + column, std::min(width, inner_ - column));
      }
    });
  }

  void sum_strip(int64_t first, int64_t width) const {
    HWY_ALIGN std::array<Sum, kStripColumns> sums;
    std::fill_n(sums.begin(), width, scan_start<Sum>(exclusive_));
    const int64_t step = reverse_ ? -inner_ : inner_;
    int64_t at = first + (reverse_ ? (length_ - 1) * inner_ : 0);
    int64_t left = length_;
    const int64_t lead = prefetch_lead(width * sizeof(T), step * int64_t{sizeof(T)});
    // With few columns, each row would wait for its sums to come back from memory.
    for (; width <= kFewColumns && left >= kRowsAtOnce;
         left -= kRowsAtOnce, at += kRowsAtOnce * step)
      add_rows<kRowsAtOnce>(x_ + at, y_ + at, step, width, lead, sums.data());
    for (; left > 0; --left, at += step)
      add_rows<1>(x_ + at, y_ + at, step, width, lead, sums.data());
  }

  template <int kRows>
  HWY_INLINE void add_rows(const T* x, T* y, int64_t step, int64_t width, int64_t lead,
                           Sum* sums) const {
    const bool exclusive = exclusive_;
    int64_t column = 0;
    const auto add_vectors = [&](auto d) HWY_ATTR {
      for (; column + hn::Lanes(d) <= width; column += hn::Lanes(d)) {
        auto sum = hn::Load(d, sums + column);
        HWY_UNROLL(8)
        for (int row = 0; row < kRows; ++row) {
          const auto before = sum;
          prefetch(x + row * step + column, lead);
          prefetch(y + row * step + column, lead);
          sum = hn::Add(before, load_wide(d, x + row * step + column));
          store_narrow(exclusive ? before : sum, d, y + row * step + column);
        }
        hn::Store(sum, d, sums + column);
      }
    };
    add_vectors(hn::ScalableTag<Sum>());
    add_vectors(hn::Full128<Sum>());
    add_vectors(hn::CappedTag<Sum, 1>());
  }

  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  bool exclusive_;
  bool reverse_;
  const T* x_;
  T* y_;
};

}  // namespace

void cumsum(const ScanPlan& plan, const Tensor& x, Tensor& y, CpuContext& context) {
  dispatch(WrappingSumTypes{}, wrapping_sum_type(plan.type), [&]<typename T>() {
    CumSum<T>(plan, static_cast<const T*>(x.data()), static_cast<T*>(y.mutable_data()))
        .run(context);
  });
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(cumsum);

void cumsum_tuned(const ScanPlan& plan, const Tensor& x, Tensor& y, CpuContext& context) {
  if (y.size() > 0) HWY_DYNAMIC_DISPATCH(cumsum)(plan, x, y, context);
}

}  // namespace winnow
#endif
