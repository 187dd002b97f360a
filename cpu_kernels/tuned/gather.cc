#include "cpu_kernels/tuned/gather.h"

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <array>

#include "cpu_kernels/reference/indexing.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/row_copy.h"
#include "cpu_kernels/tuned/row_finder.h"

namespace winnow {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// An output this large would leave the cache before it is read, so its stores go around it.
constexpr int64_t kMinStreamedBytes = 8 << 20;
constexpr int64_t kStreamedVector = 16;

void stream_row(std::byte* to, const std::byte* from, int64_t bytes) {
  const hn::Full128<uint8_t> tag;
  for (int64_t at = 0; at < bytes; at += kStreamedVector)
    hn::Stream(hn::LoadU(tag, reinterpret_cast<const uint8_t*>(from + at)), tag,
               reinterpret_cast<uint8_t*>(to + at));
}

struct RowSource {
  const std::byte* data;
  bool prefetches;
  bool streams;

  template <typename Size>
  void copy_rows(Size size, std::span<const int64_t> rows, std::byte* to) const {
    const std::byte* const from = data;
    const int64_t bytes = size.bytes(), count = std::ssize(rows), ahead = size.lookahead();
    const int64_t prefetched = prefetches ? count - ahead : 0;
    const bool around_cache = streams && bytes % kStreamedVector == 0;
    for (int64_t i = 0; i < count; ++i, to += bytes) {
      if (i < prefetched) size.prefetch(from + rows[i + ahead] * bytes);
      if (around_cache) {
        stream_row(to, from + rows[i] * bytes, bytes);
      } else {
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
  const RowSource source{
      .data = static_cast<const std::byte*>(data.data()),
      .prefetches = plan.rows_per_slab.value() * row_bytes >= kMinPrefetchedBytes,
      .streams = output.bytes() >= kMinStreamedBytes &&
                 reinterpret_cast<std::uintptr_t>(to) % kStreamedVector == 0};

  const int64_t grain = grain_for(row_bytes + sizeof(int64_t));
  context.threads().parallel_for(plan.items.value(), grain, [&](int64_t begin, int64_t end) {
    std::array<int64_t, RowFinder::kBatch> batch;
    for (int64_t first = begin; first < end; first += RowFinder::kBatch) {
      const std::span rows(batch.data(), std::min(RowFinder::kBatch, end - first));
      finder.find(first, rows);
      with_row_size(row_bytes,
                    [&](auto size) { source.copy_rows(size, rows, to + first * row_bytes); });
    }
    if (source.streams) hwy::FlushStream();
  });
}

}  // namespace winnow
