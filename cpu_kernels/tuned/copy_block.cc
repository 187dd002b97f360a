#include "cpu_kernels/tuned/copy_block.h"

#include <algorithm>
#include <cstring>

#include "cpu_kernels/tuned/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/copy_block.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Vectors move as bytes, since an item of several elements is aligned only as one of them is.
template <class D>
HWY_INLINE hn::Vec<D> load(D d, const std::byte* from) {
  const hn::Repartition<uint8_t, D> bytes;
  return hn::BitCast(d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from)));
}

template <class D>
HWY_INLINE void store(D, hn::Vec<D> vector, std::byte* to) {
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, vector), bytes, reinterpret_cast<uint8_t*>(to));
}

// Items of kBytes to 2 * kBytes, each as two moves that may overlap.
template <int kBytes>
void copy_short_items(const CopyBlock block, const std::byte* from, std::byte* to) {
  const int64_t second = block.item_bytes - kBytes;
  for (int64_t row = 0; row < block.rows.extent; ++row) {
    const std::byte* source = from + row * block.rows.from_stride;
    std::byte* target = to + row * block.rows.to_stride;
    for (int64_t column = 0; column < block.columns.extent; ++column) {
      std::memcpy(target, source, kBytes);
      std::memcpy(target + second, source + second, kBytes);
      source += block.columns.from_stride;
      target += block.item_bytes;
    }
  }
}

void copy_long_items(const CopyBlock block, const std::byte* from, std::byte* to) {
  const bool is_one_run = block.columns.extent == 1 && block.columns.from_stride == 0;
  const int64_t lead =
      is_one_run ? kPrefetchDistance : prefetch_lead(block.item_bytes, block.columns.from_stride);
  for (int64_t row = 0; row < block.rows.extent; ++row)
    for (int64_t column = 0; column < block.columns.extent; ++column)
      copy_prefetching(to + row * block.rows.to_stride + column * block.item_bytes,
                       from + row * block.rows.from_stride + column * block.columns.from_stride,
                       block.item_bytes, lead);
}

// Copies as much of a row as whole vectors can, and returns that many items.
template <typename T>
HWY_INLINE int64_t copy_row_vectors(const std::byte* from, int64_t stride, std::byte* to,
                                    int64_t count, int64_t lead) {
  constexpr int64_t kSize = sizeof(T);
  const hn::ScalableTag<T> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t at = 0;
  if (stride == -kSize) {
    for (; at + lanes <= count; at += lanes) {
      prefetch(from - at * kSize, lead);
      prefetch(to + at * kSize);
      store(d, hn::Reverse(d, load(d, from - (at + lanes - 1) * kSize)), to + at * kSize);
    }
  } else if (stride == 2 * kSize) {
    // The last item is left out: the one after it, which would be loaded too, may not exist.
    for (; at + lanes < count; at += lanes) {
      const std::byte* pairs = from + at * stride;
      prefetch(pairs, lead);
      prefetch(pairs + lanes * kSize, lead);
      prefetch(to + at * kSize);
      store(d, hn::ConcatEven(d, load(d, pairs + lanes * kSize), load(d, pairs)), to + at * kSize);
    }
  } else if (stride == 0) {
    T value;
    std::memcpy(&value, from, kSize);
    for (; at + lanes <= count; at += lanes) store(d, hn::Set(d, value), to + at * kSize);
  }
  return at;
}

template <typename T>
void copy_rows(const CopyBlock block, const std::byte* from, std::byte* to) {
  const int64_t count = block.columns.extent;
  const int64_t stride = block.columns.from_stride;
  const int64_t lead = block.rows.extent > 1
                           ? prefetch_lead(count * sizeof(T), block.rows.from_stride)
                           : stride * (kPrefetchDistance / int64_t{sizeof(T)});
  for (int64_t row = 0; row < block.rows.extent; ++row) {
    const std::byte* source = from + row * block.rows.from_stride;
    std::byte* target = to + row * block.rows.to_stride;
    const int64_t first = copy_row_vectors<T>(source, stride, target, count, lead);
    HWY_UNROLL(4)
    for (int64_t at = first; at < count; ++at)
      std::memcpy(target + at * sizeof(T), source + at * stride, sizeof(T));
  }
}

// Transposes a square of 16-byte vectors: log2(side) perfect shuffles do that.
template <typename T>
HWY_INLINE void transpose_square(const std::byte* from, int64_t from_stride, std::byte* to,
                                 int64_t to_stride) {
  constexpr int kSide = 16 / sizeof(T);
  const hn::Full128<T> d;
  hn::Vec128<T> lines[kSide];
  HWY_UNROLL(16)
  for (int i = 0; i < kSide; ++i) lines[i] = load(d, from + i * from_stride);
  constexpr int kRounds = hwy::CeilLog2(kSide);
  HWY_UNROLL(4)
  for (int round = 0; round < kRounds; ++round) {
    hn::Vec128<T> mixed[kSide];
    HWY_UNROLL(8)
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, lines[i], lines[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, lines[i], lines[i + kSide / 2]);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kSide; ++i) lines[i] = mixed[i];
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kSide; ++i) store(d, lines[i], to + i * to_stride);
}

template <typename T>
void copy_items(const CopyBlock block, const std::byte* from, std::byte* to) {
  constexpr int64_t kSide = 16 / sizeof(T);
  const auto& [rows, columns, size] = block;
  if (!block.transposes() || std::min(rows.extent, columns.extent) < kSide)
    return copy_rows<T>(block, from, to);
  // The last square of each axis moves back to fit, and writes some items a second time.
  for (int64_t next_row = 0; next_row < rows.extent; next_row += kSide) {
    const int64_t row = std::min(next_row, rows.extent - kSide);
    for (int64_t next_column = 0; next_column < columns.extent; next_column += kSide) {
      const int64_t column = std::min(next_column, columns.extent - kSide);
      transpose_square<T>(from + row * size + column * columns.from_stride, columns.from_stride,
                          to + row * rows.to_stride + column * size, rows.to_stride);
    }
  }
}

void copy_any_block(const CopyBlock& block, const std::byte* from, std::byte* to) {
  const int64_t size = block.item_bytes;
  if (size == 1) return copy_items<uint8_t>(block, from, to);
  if (size == 2) return copy_items<uint16_t>(block, from, to);
  if (size == 4) return copy_items<uint32_t>(block, from, to);
  if (size == 8) return copy_items<uint64_t>(block, from, to);
  if (size < 4) return copy_short_items<2>(block, from, to);
  if (size < 8) return copy_short_items<4>(block, from, to);
  if (size <= 16) return copy_short_items<8>(block, from, to);
  if (size <= 32) return copy_short_items<16>(block, from, to);
  if (size <= 64) return copy_short_items<32>(block, from, to);
  copy_long_items(block, from, to);
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(copy_any_block);

void copy_block(const CopyBlock& block, const std::byte* from, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(copy_any_block)(block, from, to);
}

}  // namespace winnow
#endif
