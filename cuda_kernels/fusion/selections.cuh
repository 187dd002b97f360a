// What a generated kernel includes for TopK or NonMaxSuppression: their own device code, and rows
// whose elements are computed as they are read.
#pragma once

#include "cuda_kernels/select/nms_blocks.cuh"
#include "cuda_kernels/select/topk_rows.cuh"

namespace winnow {

// One thread's share of a stretch of a row: keys that lie `step` apart, so that a warp's loads
// coalesce.
template <typename Key, int kCount>
struct SpreadTile {
  static constexpr int kSize = kCount;

  Key keys[kSize];
  uint32_t first;
  uint32_t step;
  uint32_t present;  // A bit for each key.

  __device__ EntryOf<Key> operator[](int i) const { return make_entry(keys[i], first + i * step); }
};

// As RowReader, for the tensor whose element `i` has the bits `load(i)`.
template <typename Key, typename Load>
struct ComputedRow {
  const Load& load;
  OrderKey<Key> order;
  uint32_t start;
  uint32_t stride;
  uint32_t length;

  __device__ Key bits(uint32_t index) const {
    const auto word = load(start + index * stride);
    return Key{word} << 8 * (sizeof(Key) - sizeof(word));
  }

  template <int kQuads>
  __device__ auto whole(int thread, int threads) const {
    return spread<4 * kQuads>(thread, threads);
  }

  __device__ static uint32_t tile_length() { return blockDim.x * kComputedTileSize; }
  __device__ bool has_tile(uint32_t tile) const { return tile * tile_length() < length; }
  __device__ auto tile(uint32_t tile) const {
    return spread<kComputedTileSize>(tile * tile_length() + threadIdx.x, blockDim.x);
  }

  template <int kCount>
  __device__ SpreadTile<Key, kCount> spread(uint32_t first, uint32_t step) const {
    SpreadTile<Key, kCount> tile{{}, first, step, 0};
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (first + i * step >= length) continue;
      tile.keys[i] = bits(first + i * step);
      tile.present |= 1 << i;
    }
    // Only now, so that all the loads are in flight together.
#pragma unroll
    for (Key& key : tile.keys) key = order(key);
    return tile;
  }
};

// As StoredRows.
template <typename Key, typename Load>
struct ComputedRows {
  using Reader = ComputedRow<Key, Load>;

  const Load& load;

  __device__ Reader reader(const EntryFormat<Key>& format, int64_t start, int64_t stride,
                           uint32_t length) const {
    return {load, format.order, uint32_t(start), uint32_t(stride), length};
  }
};

}  // namespace winnow
