#include "cpu_kernels/tuned/scatter.h"

#include <array>

#include "core/dispatch.h"
#include "core/elements.h"
#include "core/fault.h"
#include "cpu_kernels/reference/indexing.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/prefetch.h"
#include "cpu_kernels/tuned/row_copy.h"
#include "cpu_kernels/tuned/row_finder.h"
#include "cpu_kernels/tuned/scatter_rows.h"

namespace winnow {
namespace {

using Batch = std::array<int64_t, RowFinder::kBatch>;

// Each owner reads every item's row number, and then its own updates with gaps between them. That
// pays only where the owners times a row's bytes come to this much.
constexpr int64_t kMinOwnedRowBytes = 32;
constexpr int64_t kMinOwnersTimesBytes = 2048;

// Data up to this size stays in the cache of the core that copied it.
constexpr int64_t kMaxCachedBytes = 1 << 20;

void scatter_items(const RowFinder& finder, const ScatterTarget& target, int64_t begin,
                   int64_t end) {
  Batch rows;
  for (int64_t first = begin; first < end; first += RowFinder::kBatch) {
    const int64_t count = std::min(RowFinder::kBatch, end - first);
    finder.find(first, std::span(rows.data(), count));
    apply_updates(target, {.rows = rows.data(), .first_item = first, .count = count});
  }
}

// Neighbouring rows go together, so that threads seldom share a cache line; groups are then hashed,
// so that a cluster of updates is still shared out.
int64_t owner_of(int64_t row, int64_t owners) {
  constexpr int kGroupBits = 4;
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return static_cast<int64_t>(
      (static_cast<uint64_t>(row >> kGroupBits) * kGoldenRatio >> 32) * owners >> 32);
}

void scatter_owned(std::span<const int64_t> all_rows, const ScatterTarget& target, int64_t owner,
                   int64_t owners) {
  Batch rows, items;
  for (int64_t item = 0; item < std::ssize(all_rows);) {
    int64_t count = 0;
    for (; item < std::ssize(all_rows) && count < RowFinder::kBatch; ++item) {
      rows[count] = all_rows[item];
      items[count] = item;
      count += owner_of(all_rows[item], owners) == owner ? 1 : 0;
    }
    apply_updates(target, {.rows = rows.data(), .items = items.data(), .count = count});
  }
}

void scatter_by_owners(const RowFinder& finder, const ScatterTarget& target, int64_t items,
                       int64_t owners, CpuContext& context) {
  Scratch<int64_t> rows(context, items);
  context.threads().parallel_for(items, grain_for(sizeof(int64_t)),
                                 [&](int64_t begin, int64_t end) {
                                   finder.find(begin, rows.span().subspan(begin, end - begin));
                                 });
  context.threads().parallel_for(owners, 1, [&](int64_t begin, int64_t end) {
    for (int64_t owner = begin; owner < end; ++owner)
      scatter_owned(rows.span(), target, owner, owners);
  });
}

using BinTypes = Types<float, double, int32_t, int64_t>;

// Whether each slab is a histogram: single elements, added where one index says, in the cache.
bool adds_to_bins(const ScatterPlan& plan) {
  const IndexPlan& rows = plan.rows;
  return plan.reduction == ScatterReduction::kAdd && is_one_of(BinTypes{}, rows.type) &&
         rows.row_elements.value() == 1 && rows.indexed.size() == 1 &&
         rows.indexed[0].extent.value() == rows.rows_per_slab.value() &&
         rows.rows_per_slab.value() * dtype_size(rows.type) <= kMaxCachedBytes;
}

// In one pass, so that the indices stream in while earlier updates wait for their bins.
template <typename T, typename Index>
void add_to_bins(const Index* indices, const T* updates, int64_t item, int64_t end,
                 std::span<T> bins) {
  const auto add = [=](int64_t at) {
    int64_t bin = indices[at];
    if (!in_range(bin, std::ssize(bins))) [[unlikely]]
      bin = checked_index(bin, std::ssize(bins), at);
    bins[bin] = reduce_update(ScatterReduction::kAdd, bins[bin], updates[at]);
  };
  constexpr int kStep = 8;
  for (; item + kStep <= end; item += kStep) {
    prefetch(indices + item);
    prefetch(updates + item);
#pragma GCC unroll kStep
    for (int i = 0; i < kStep; ++i) add(item + i);
  }
  for (; item < end; ++item) add(item);
}

template <typename T, typename Index>
void add_histograms(const IndexPlan& plan, const Tensor& indices, const Tensor& updates,
                    Tensor& data, ThreadPool& threads) {
  const int64_t bins = plan.rows_per_slab.value(), per_slab = plan.items_per_slab.value();
  const Index* const index_values = indices.values<Index>().data();
  const T* const terms = updates.values<T>().data();
  const std::span<T> sums = data.mutable_values<T>();
  const auto add_slabs = [&](int64_t begin, int64_t end) {
    for (int64_t slab = begin; slab < end; ++slab)
      add_to_bins(index_values, terms, slab * per_slab, (slab + 1) * per_slab,
                  sums.subspan(slab * bins, bins));
  };
  threads.parallel_for(plan.slabs.value(), grain_for(per_slab * (sizeof(T) + sizeof(Index))),
                       add_slabs);
}

}  // namespace

void copy_for_scatter(const Tensor& from, Tensor& to, int64_t updated, CpuContext& context) {
  const int64_t size = dtype_size(from.type());
  // Fetching many rows back from another core costs more than that core saved.
  if (from.size() * size <= kMaxCachedBytes && 4 * updated >= from.size())
    return copy_elements(from, 0, to, 0, from.size());
  context.threads().parallel_for(from.size(), grain_for(size), [&](int64_t begin, int64_t end) {
    copy_elements(from, begin, to, begin, end - begin);
  });
}

void scatter_tuned(const ScatterPlan& plan, const Tensor& indices, const Tensor& updates,
                   Tensor& data, CpuContext& context) {
  const IndexPlan& rows = plan.rows;
  if (updates.size() == 0) return check_indices(rows, indices);
  if (adds_to_bins(plan))
    return dispatch(BinTypes{}, rows.type, [&]<typename T>() {
      dispatch(IndexTypes{}, indices.type(), [&]<typename Index>() {
        add_histograms<T, Index>(rows, indices, updates, data, context.threads());
      });
    });
  const int64_t row_bytes = rows.row_elements.value() * dtype_size(rows.type);
  const RowFinder finder(rows, indices);
  const ScatterTarget target{
      .type = rows.type,
      .reduction = plan.reduction,
      .row_bytes = row_bytes,
      .updates = static_cast<const std::byte*>(updates.data()),
      .data = static_cast<std::byte*>(data.mutable_data()),
      .prefetches = rows.rows_per_slab.value() * row_bytes >= kMinPrefetchedBytes};

  const int64_t items = rows.items.value(), per_slab = rows.items_per_slab.value();
  const int64_t owners = std::min<int64_t>(context.threads().size(), items / grain_for(row_bytes));
  if (owners > 1 && row_bytes >= kMinOwnedRowBytes && owners * row_bytes >= kMinOwnersTimesBytes)
    return scatter_by_owners(finder, target, items, owners, context);
  context.threads().parallel_for(rows.slabs.value(),
                                 grain_for(per_slab * (row_bytes + sizeof(int64_t))),
                                 [&](int64_t begin, int64_t end) {
                                   scatter_items(finder, target, begin * per_slab, end * per_slab);
                                 });
}

}  // namespace winnow
