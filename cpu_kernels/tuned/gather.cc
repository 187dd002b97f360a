#include "cpu_kernels/tuned/gather.h"

#include <array>

#include "cpu_kernels/reference/indexing.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/row_copy.h"
#include "cpu_kernels/tuned/row_finder.h"

namespace winnow {
namespace {

// Where going slab by slab pays.
constexpr int64_t kMinSlabsPerThread = 2;
constexpr int64_t kMinSlabItems = 32;
constexpr int64_t kMaxSlabItems = 1 << 15;

struct RowSource {
  const std::byte* data;
  bool prefetches;

  template <typename Size>
  void copy_rows(Size size, std::span<const int64_t> rows, std::byte* to) const {
    const std::byte* const from = data;
    const int64_t bytes = size.bytes(), count = std::ssize(rows), ahead = size.lookahead();
    const int64_t prefetched = prefetches ? count - ahead : 0;
    if (bytes > kCacheLineBytes) {
      for (int64_t i = 0; i < count; ++i, to += bytes) {
        const int64_t next = i < prefetched ? rows[i + ahead] - rows[i] : 0;
        copy_prefetching(to, from + rows[i] * bytes, bytes,
                         bytes > 4 * kPrefetchDistance ? kPrefetchDistance : next * bytes);
      }
    } else {
      for (int64_t i = 0; i < count; ++i, to += bytes) {
        if (i < prefetched) size.prefetch(from + rows[i + ahead] * bytes);
        size.copy(to, from + rows[i] * bytes);
      }
    }
  }
};

// Narrow rows from small slabs, so many that most of each slab is read. The next slab is prefetched
// in order, since the picks come in none.
template <typename Size>
void copy_from_slab(Size size, const std::byte* slab, int64_t slab_bytes,
                    std::span<const int64_t> rows, std::byte* to) {
  constexpr int64_t kGroup = 8;
  const int64_t bytes = size.bytes(), count = std::ssize(rows);
  const int64_t lines_per_group = ceil_div(slab_bytes * kGroup, count * kCacheLineBytes);
  int64_t i = 0;
  for (int64_t ahead = slab_bytes; i + kGroup <= count; i += kGroup) {
    for (int64_t line = 0; line < lines_per_group; ++line, ahead += kCacheLineBytes)
      prefetch(slab, ahead);
    prefetch(to + i * bytes);
#pragma GCC unroll 8
    for (int64_t j = i; j < i + kGroup; ++j) size.copy(to + j * bytes, slab + rows[j] * bytes);
  }
  for (; i < count; ++i) size.copy(to + i * bytes, slab + rows[i] * bytes);
}

void gather_by_slabs(const IndexPlan& plan, const RowFinder& finder, const std::byte* from,
                     std::byte* to, CpuContext& context) {
  const int64_t row_bytes = plan.row_elements.value() * dtype_size(plan.type);
  const int64_t slab_bytes = plan.rows_per_slab.value() * row_bytes;
  const int64_t items = plan.items_per_slab.value();
  const bool same_picks = plan.tuples.value() == items;
  const int64_t grain = grain_for(items * (row_bytes + sizeof(int64_t)));
  context.threads().parallel_for(plan.slabs.value(), grain, [&](int64_t begin, int64_t end) {
    Scratch<int64_t> rows(context, items);
    for (int64_t slab = begin; slab < end; ++slab) {
      if (slab == begin || !same_picks) {
        finder.find(slab * items, rows.span());
        const int64_t first_row = slab * plan.rows_per_slab.value();
        for (int64_t& row : rows.span()) row -= first_row;
      }
      with_row_size(row_bytes, [&](auto size) {
        copy_from_slab(size, from + slab * slab_bytes, slab_bytes, rows.span(),
                       to + slab * items * row_bytes);
      });
    }
  });
}

}  // namespace

void gather_tuned(const IndexPlan& plan, const Tensor& data, const Tensor& indices, Tensor& output,
                  CpuContext& context) {
  if (output.size() == 0) return check_indices(plan, indices);
  const int64_t row_bytes = plan.row_elements.value() * dtype_size(plan.type);
  auto* const to = static_cast<std::byte*>(output.mutable_data());
  const RowFinder finder(plan, indices);
  const int64_t slab_bytes = plan.rows_per_slab.value() * row_bytes;
  const int64_t slab_items = plan.items_per_slab.value();
  const auto* const from = static_cast<const std::byte*>(data.data());
  if (plan.slabs.value() >= context.threads().size() * kMinSlabsPerThread &&
      row_bytes <= kCacheLineBytes && slab_bytes < kMinPrefetchedBytes &&
      slab_items >= kMinSlabItems && slab_items <= kMaxSlabItems &&
      slab_items * kCacheLineBytes >= slab_bytes)
    return gather_by_slabs(plan, finder, from, to, context);

  const RowSource source{from, data.bytes() >= kMinPrefetchedBytes};
  const int64_t grain = grain_for(row_bytes + sizeof(int64_t));
  context.threads().parallel_for(plan.items.value(), grain, [&](int64_t begin, int64_t end) {
    std::array<int64_t, RowFinder::kBatch> batch;
    for (int64_t first = begin; first < end; first += RowFinder::kBatch) {
      const std::span rows(batch.data(), std::min(RowFinder::kBatch, end - first));
      finder.find(first, rows);
      with_row_size(row_bytes,
                    [&](auto size) { source.copy_rows(size, rows, to + first * row_bytes); });
    }
  });
}

}  // namespace winnow
