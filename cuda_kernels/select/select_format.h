// What the launchers and the device code of TopK and NMS share. NVRTC compiles this too.
#pragma once

#include "core/order_masks.h"

namespace winnow {

inline constexpr int kMaxSelectThreads = 512;

// A block's thread reads this many bytes of keys at a time, or computes this many keys. A tail
// leaves fewer registers for them.
inline constexpr int kStoredTileBytes = 64;
inline constexpr int kStoredTileBytesBeforeTail = 32;
inline constexpr int kComputedTileSize = 4;

// For TopK of rows that stay in a warp's registers.
inline constexpr int kWarpRowThreads = 256;
inline constexpr int kKeysPerLane = 8;

// Where blocks share a row of TopK, this many of a block's results lie together.
inline constexpr int kFinalistInterleave = 4;

// The most candidates that an NMS block selects at once, and the kept boxes that it holds on chip.
inline constexpr int kMaxNmsRound = 1024;
inline constexpr int kNmsBoxesOnChip = 512;

// An entry's top bits are the element's key and its lowest the index. Those between are zero.
template <typename Key>
struct EntryFormat {
  OrderKey<Key> order;
  int32_t element_bytes;
  int32_t index_bits;
};

}  // namespace winnow
