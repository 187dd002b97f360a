// How the tiles of a line learn the sum before them, in one pass and in a fixed order.
//
// Each tile has a slot. It fills it with its own total, unless it ends an aligned group of `radix`
// tiles, or of radix^2 and so on: then with the total of the largest such group. The sum before a
// tile is that of up to radix - 1 groups of each size, one for each digit of its index. No total
// depends on a running sum, so waits do not pile up along the line, and which additions are made
// never depends on timing, as it does in the usual decoupled look-back.
#pragma once

#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/flag.cuh"
#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow {

// A sum in flags, 32 bits in each.
template <typename Sum>
struct TileSlot {
  static constexpr int kWords = sizeof(Sum) / sizeof(uint32_t);

  struct Words {
    uint32_t at[kWords];
  };

  Flag flags[kWords];

  __device__ void post(Sum sum) {
    const auto words = bits_as<Words>(sum);
#pragma unroll
    for (int i = 0; i < kWords; ++i) flags[i].post(words.at[i]);
  }

  __device__ Sum await() const {
    // The loads go out together, and mostly find the sum there.
    Flag::Message seen[kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) seen[i] = flags[i].peek();
    Words words;
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      words.at[i] = uint32_t((seen[i].stage() > 0 ? seen[i] : flags[i].await()).value());
    return bits_as<Sum>(words);
  }
};

// How many ArrivalCounters a TileChain of up to `tiles` tiles needs.
WINNOW_HOST_DEVICE constexpr int64_t chain_counters(int64_t tiles) { return tiles / 32 + 2; }

// The tiles of the lines that a block works on at once. Every thread of the block must make each
// call, for the same tile.
template <typename Sum>
class TileChain {
 public:
  // `slots` is [tiles, the block's lines], in zeroed scratch. Short tiles, which have few threads,
  // read fewer slots in all.
  __device__ TileChain(const LineGroup& group, TileSlot<Sum>* slots)
      : group_(group), slots_(slots), radix_bits_(radix_bits_for(group.threads)) {}

  // Waits only for lower tiles, which must already belong to running blocks.
  __device__ void publish(uint32_t tile, Sum total) const {
    for (int shift = 0; digit(tile >> shift) == last_digit(); shift += radix_bits_)
      total = group_.sum(sibling(tile, shift, group_.rank())) + total;
    if (!group_.idle && group_.rank() == 0) slot(tile).post(total);
  }

  __device__ Sum sum_before(uint32_t tile) const {
    Sum sum = empty_sum<Sum>();
    for (int item = group_.rank();; item += group_.threads) {
      const int shift = (item >> radix_bits_) * radix_bits_;
      if (shift >= 32 || tile >> shift == 0) break;
      sum += sibling(tile, shift, digit(item));
    }
    return group_.sum(sum);
  }

  // Says that a tile is done with the slots. One block would take too long to clear them all, so
  // they go a span at a time: an aligned group of at least 32 tiles, whose slots, but for the last,
  // no other tile reads. The last span to finish clears the rest.
  __device__ void leave(uint32_t tile, uint32_t tiles, ArrivalCounter* counters) const {
    const int span_bits = (kMaxRadixBits + radix_bits_ - 1) / radix_bits_ * radix_bits_;
    const uint32_t span_tiles = 1u << span_bits, span = tile >> span_bits;
    const uint32_t first = span << span_bits, members = ::min(span_tiles, tiles - first);
    if (!counters[1 + span].warp_is_last(members)) return;
    const int64_t lines = group_.per_block();
    clear_by_warp(slots_ + first * lines, ::min(members, span_tiles - 1) * lines);

    if (!counters[0].warp_arrives(((tiles - 1) >> span_bits) + 1)) return;
    const int line_bits = LineGroup::log2(lines);
#pragma unroll 1
    for (int64_t at = lane_id(); at < (tiles >> span_bits) * lines; at += kLanes) {
      const int64_t last_tile = (((at >> line_bits) + 1) << span_bits) - 1;
      slots_[last_tile * lines + (at & (lines - 1))] = {};
    }
  }

 private:
  static constexpr int kMaxRadixBits = 5;

  __device__ TileSlot<Sum>& slot(uint32_t tile) const {
    return slots_[int64_t{tile} * group_.per_block() + group_.index()];
  }

  // The radix is half the threads.
  __device__ static int radix_bits_for(int threads) {
    return ::max(1, ::min(LineGroup::log2(threads) - 1, kMaxRadixBits));
  }

  __device__ uint32_t last_digit() const { return (1u << radix_bits_) - 1; }
  __device__ uint32_t digit(uint32_t index) const { return index & last_digit(); }

  // Of the groups of 2^shift tiles that precede the tile's own in their parent: the total of one.
  __device__ Sum sibling(uint32_t tile, int shift, uint32_t which) const {
    const uint32_t own = tile >> shift;
    if (group_.idle || which >= digit(own)) return empty_sum<Sum>();
    const uint32_t last_tile = ((own - digit(own) + which + 1) << shift) - 1;
    return slot(last_tile).await();
  }

  LineGroup group_;
  TileSlot<Sum>* slots_;
  int radix_bits_;
};

}  // namespace winnow
