#include "cpu_kernels/tuned/scatter.h"

#include <array>

#include "core/elements.h"
#include "cpu_kernels/reference/indexing.h"
#include "cpu_kernels/tuned/grain.h"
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

}  // namespace

void copy_in_parallel(const Tensor& from, Tensor& to, CpuContext& context) {
  const int64_t size = dtype_size(from.type());
  context.threads().parallel_for(from.size(), grain_for(size), [&](int64_t begin, int64_t end) {
    copy_elements(from, begin, to, begin, end - begin);
  });
}

void scatter_tuned(const ScatterPlan& plan, const Tensor& indices, const Tensor& updates,
                   Tensor& data, CpuContext& context) {
  const IndexPlan& rows = plan.rows;
  if (updates.size() == 0) return check_indices(rows, indices);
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
