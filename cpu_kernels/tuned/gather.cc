#include "cpu_kernels/tuned/gather.h"

#include <array>

#include "cpu_kernels/reference/indexing.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/row_copy.h"
#include "cpu_kernels/tuned/row_finder.h"

namespace winnow {
namespace {

struct RowSource {
  const std::byte* data;
  bool prefetches;

  // Where each slab is picked from so often that all of it is needed, the next one is prefetched in
  // order. These are the slab's bytes and items, or else 0.
  int64_t slab_bytes;
  int64_t slab_items;

  template <typename Size>
  void copy_rows(Size size, int64_t first, std::span<const int64_t> rows, std::byte* to) const {
    const std::byte* const from = data;
    const int64_t bytes = size.bytes(), count = std::ssize(rows), ahead = size.lookahead();
    const int64_t prefetched = prefetches ? count - ahead : 0;
    if (bytes > kCacheLineBytes) {
      for (int64_t i = 0; i < count; ++i, to += bytes) {
        const int64_t next = i < prefetched ? rows[i + ahead] - rows[i] : 0;
        copy_prefetching(to, from + rows[i] * bytes, bytes,
                         bytes > 4 * kPrefetchDistance ? kPrefetchDistance : next * bytes);
      }
    } else if (slab_bytes > 0) {
      const int64_t step = ceil_div(slab_bytes, slab_items);
      int64_t next = (first / slab_items + 1) * slab_bytes + first % slab_items * step;
      for (int64_t i = 0; i < count; ++i, to += bytes, next += step) {
        prefetch(from, next);
        size.copy(to, from + rows[i] * bytes);
      }
    } else {
      for (int64_t i = 0; i < count; ++i, to += bytes) {
        if (i < prefetched) size.prefetch(from + rows[i + ahead] * bytes);
        size.copy(to, from + rows[i] * bytes);
      }
    }
  }
};

}  // namespace

void gather_tuned(const IndexPlan& plan, const Tensor& data, const Tensor& indices, Tensor& output,
                  CpuContext& context) {
  if (output.size() == 0) return check_indices(plan, indices);
  const int64_t row_bytes = plan.row_elements.value() * dtype_size(plan.type);
  auto* const to = static_cast<std::byte*>(output.mutable_data());
  const RowFinder finder(plan, indices);
  const int64_t slab_bytes = plan.rows_per_slab.value() * row_bytes;
  const int64_t slab_items = plan.items_per_slab.value();
  const bool prefetches = data.bytes() >= kMinPrefetchedBytes;
  const bool by_slab =
      prefetches && slab_bytes < kMinPrefetchedBytes && slab_items * kCacheLineBytes >= slab_bytes;
  const RowSource source{static_cast<const std::byte*>(data.data()), prefetches,
                         by_slab ? slab_bytes : 0, by_slab ? slab_items : 0};

  const int64_t grain = grain_for(row_bytes + sizeof(int64_t));
  context.threads().parallel_for(plan.items.value(), grain, [&](int64_t begin, int64_t end) {
    std::array<int64_t, RowFinder::kBatch> batch;
    for (int64_t first = begin; first < end; first += RowFinder::kBatch) {
      const std::span rows(batch.data(), std::min(RowFinder::kBatch, end - first));
      finder.find(first, rows);
      with_row_size(row_bytes, [&](auto size) {
        source.copy_rows(size, first, rows, to + first * row_bytes);
      });
    }
  });
}

}  // namespace winnow
