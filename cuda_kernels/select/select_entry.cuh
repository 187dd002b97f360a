// What TopK and NMS order: an element's key above its index, in one integer. No two entries of a
// row are equal, so every algorithm gives one answer. The least entry is the best.
// NVRTC compiles this too.
#pragma once

#include "cuda_kernels/primitives/bitonic_sort.cuh"
#include "cuda_kernels/primitives/line_group.cuh"
#include "cuda_kernels/select/select_format.h"

namespace winnow {

template <typename Key>
using EntryOf =
    typename reducing::Choose<sizeof(Key) == sizeof(uint32_t), uint64_t, __uint128_t>::Type;

// It comes before kNoEntry, since an index has at most 31 bits.
template <typename Key>
__device__ EntryOf<Key> make_entry(Key key, uint32_t index) {
  return EntryOf<Key>{key} << 8 * sizeof(Key) | index;
}

template <typename Key>
__device__ Key key_of(EntryOf<Key> entry) {
  return entry >> 8 * sizeof(Key);
}

// Whether only one element has this key. Zeros of both signs share one, and so do all NaNs.
template <typename Key>
__device__ bool is_unique_key(const OrderKey<Key>& order, Key key) {
  key ^= order.flip;
  return order.is_float == 0 || (key != order.offset && key != order.ceiling);
}

// The bits of an element with this key.
template <typename Key>
__device__ Key element_with_key(const OrderKey<Key>& order, Key key) {
  const Key twos_complement = (key ^ order.flip) - order.offset;
  const Key negative = Key(as_signed(twos_complement) >> (order.kBits - 1)) & order.is_float;
  return (twos_complement + negative) ^ (negative >> 1);
}

inline __device__ LineGroup whole_block() { return {int(blockDim.x)}; }

// One thread's share of a stretch of a row: `kQuads` runs of four neighbours, `step` apart.
template <typename Key, int kQuads>
struct KeyTile {
  static constexpr int kSize = 4 * kQuads;

  Key keys[kSize];
  uint32_t first;
  uint32_t step;
  uint32_t present = 0;  // A bit for each key.

  __device__ EntryOf<Key> operator[](int i) const {
    return make_entry(keys[i], first + i / 4 * step + i % 4);
  }
};

// For a kernel that is not short of registers.
template <typename Key>
inline constexpr int kBlockQuads = kStoredTileBytes / 4 / sizeof(Key);

// Reads a row's elements as keys. The element's size is a run-time value, so that one kernel
// serves every type of up to 32 bits.
template <typename Key, int kTileQuads = kBlockQuads<Key>>
class RowReader {
 public:
  // `start` and `stride` are in elements.
  __device__ RowReader(const EntryFormat<Key>& format, const void* x, int64_t start, int64_t stride,
                       uint32_t length)
      : order_(format.order),
        bytes_(sizeof(Key) == sizeof(uint64_t) ? sizeof(Key) : format.element_bytes),
        row_(static_cast<const char*>(x) + start * bytes_),
        stride_(stride),
        length_(length),
        lead_(stride == 1 ? reinterpret_cast<uint64_t>(row_) >> LineGroup::log2(bytes_) & 3 : 0) {}

  // The element itself, in the top bits.
  __device__ Key bits(uint32_t index) const {
    const int64_t at = index * stride_;
    if (bytes_ == sizeof(Key)) return __ldg(as<Key>() + at);
    if (bytes_ == 2) return Key{__ldg(as<uint16_t>() + at)} << 16;
    return Key{__ldg(as<uint8_t>() + at)} << 24;
  }

  __device__ EntryOf<Key> entry(uint32_t index) const {
    return make_entry(order_(bits(index)), index);
  }

  // For rows that `threads` threads read all at once.
  template <int kQuads>
  __device__ KeyTile<Key, kQuads> whole(int thread, int threads) const {
    return load<kQuads>(4 * thread, 4 * threads, lead_ == 0);
  }

  // A block's tiles start on aligned addresses, so the first may begin before the row.
  __device__ static uint32_t tile_length() { return blockDim.x * 4 * kTileQuads; }
  __device__ bool has_tile(uint32_t tile) const { return tile * tile_length() < length_ + lead_; }
  __device__ KeyTile<Key, kTileQuads> tile(uint32_t tile) const {
    return load<kTileQuads>(tile * tile_length() + 4 * threadIdx.x - lead_, 4 * blockDim.x, true);
  }

 private:
  template <typename T>
  __device__ const T* as(uint32_t index = 0) const {
    return reinterpret_cast<const T*>(row_ + uint64_t{index} * bytes_);
  }

  template <int kQuads>
  __device__ KeyTile<Key, kQuads> load(uint32_t first, uint32_t step, bool aligned) const {
    KeyTile<Key, kQuads> tile{.first = first, .step = step};
    uint32_t packed = 0;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      const uint32_t at = first + quad * step;
      if (!aligned || stride_ != 1 || at >= length_ || at + 4 > length_) continue;
      load_packed(at, tile.keys + 4 * quad);
      packed |= 0xf << 4 * quad;
    }
    // Only now, so that all the loads are in flight together.
    unpack<kQuads>(tile.keys);
    tile.present = packed;
    if (packed != (1u << 4 * kQuads) - 1) {
#pragma unroll
      for (int i = 0; i < 4 * kQuads; ++i) {
        const uint32_t at = first + i / 4 * step + i % 4;
        if ((packed >> i & 1) != 0 || at >= length_) continue;
        tile.keys[i] = bits(at);
        tile.present |= 1 << i;
      }
    }
#pragma unroll
    for (Key& key : tile.keys) key = order_(key);
    return tile;
  }

  __device__ void load_packed(uint32_t at, Key* quad) const {
    if constexpr (sizeof(Key) == sizeof(uint64_t)) {
      const ulonglong2 low = __ldg(as<ulonglong2>(at)), high = __ldg(as<ulonglong2>(at) + 1);
      quad[0] = low.x, quad[1] = low.y, quad[2] = high.x, quad[3] = high.y;
    } else if (bytes_ == 4) {
      const uint4 words = __ldg(as<uint4>(at));
      quad[0] = words.x, quad[1] = words.y, quad[2] = words.z, quad[3] = words.w;
    } else if (bytes_ == 2) {
      const uint2 words = __ldg(as<uint2>(at));
      quad[0] = words.x, quad[1] = words.y;
    } else {
      quad[0] = __ldg(as<uint32_t>(at));
    }
  }

  template <int kQuads>
  __device__ void unpack(Key* keys) const {
    if (bytes_ == 2) {
#pragma unroll
      for (int i = 4 * kQuads - 1; i >= 0; --i)
        keys[i] = keys[i / 4 * 4 + i % 4 / 2] >> 16 * (i % 2) << 16;
    } else if (bytes_ == 1) {
#pragma unroll
      for (int i = 4 * kQuads - 1; i >= 0; --i) keys[i] = keys[i / 4 * 4] >> 8 * (i % 4) << 24;
    }
  }

  OrderKey<Key> order_;
  int bytes_;
  const char* row_;
  int64_t stride_;
  uint32_t length_;
  uint32_t lead_;  // How many elements the row starts past an aligned address.
};

// The rows of a tensor in memory. A generated kernel may compute them instead.
template <typename Key, int kTileQuads = kBlockQuads<Key>>
struct StoredRows {
  using Reader = RowReader<Key, kTileQuads>;

  const void* x;

  __device__ Reader reader(const EntryFormat<Key>& format, int64_t start, int64_t stride,
                           uint32_t length) const {
    return {format, x, start, stride, length};
  }
};

// A bit for each of the tile's entries that lies in [low, high].
template <typename Tile, typename Entry>
__device__ uint32_t entries_within(const Tile& tile, Entry low, Entry high) {
  uint32_t mask = 0;
#pragma unroll
  for (int i = 0; i < Tile::kSize; ++i)
    if (low <= tile[i] && tile[i] <= high) mask |= 1 << i;
  return mask & tile.present;
}

}  // namespace winnow
