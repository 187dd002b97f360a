// How the tiles of a line learn the sum before them, in one pass and in a fixed order.
//
// Each tile has a slot. It fills it with its own total, unless it ends an aligned group of `radix`
// tiles, or of radix^2 and so on: then with the total of the largest such group. The sum before a
// tile is that of up to radix - 1 groups of each size, one for each digit of its index. No total
// depends on a running sum, so waits do not pile up along the line, and which additions are made
// never depends on timing, as it does in the usual decoupled look-back.
#pragma once

#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow {

// Zeroed at first. Each word carries half of a sum beside a flag, so it needs no fence.
template <typename Sum>
struct TileSlot {
  static constexpr int kWords = sizeof(Sum) / sizeof(uint32_t);
  static constexpr uint64_t kFilled = uint64_t{1} << 32;

  struct Halves {
    uint32_t at[kWords];
  };

  uint64_t words[kWords];

  __device__ void fill(Sum sum) volatile {
    const auto halves = bits_as<Halves>(sum);
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = kFilled | halves.at[i];
  }

  __device__ Sum wait() const volatile {
    constexpr unsigned kPauseNanoseconds = 100;
    Halves halves;
    for (;; __nanosleep(kPauseNanoseconds)) {
      uint64_t flags = kFilled;
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const uint64_t word = words[i];
        halves.at[i] = uint32_t(word);
        flags &= word;
      }
      if (flags != 0) return bits_as<Sum>(halves);
    }
  }
};

// The slots of one line. Every thread of the block must make each call, for the same tile.
template <typename Sum>
class TileChain {
 public:
  // The slots lie `pitch` apart. Short tiles, which have few threads, read fewer slots in all.
  __device__ TileChain(const LineGroup& group, TileSlot<Sum>* slots, int64_t pitch)
      : group_(group), slots_(slots), pitch_(pitch), radix_bits_(radix_bits_for(group.threads)) {}

  // Waits only for lower tiles, which must already belong to running blocks.
  __device__ void publish(uint32_t tile, Sum total) const {
    for (int shift = 0; digit(tile >> shift) == last_digit(); shift += radix_bits_)
      total = group_.sum(sibling(tile, shift, group_.rank())) + total;
    if (!group_.idle && group_.rank() == 0) slots_[tile * pitch_].fill(total);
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

 private:
  static constexpr int kMaxRadixBits = 5;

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
    return slots_[last_tile * pitch_].wait();
  }

  LineGroup group_;
  TileSlot<Sum>* slots_;
  int64_t pitch_;
  int radix_bits_;
};

}  // namespace winnow
