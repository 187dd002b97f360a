// CumSum along a row, a tile at a time. NVRTC compiles this too.
//
// A row is cut into packs of 16 bytes, counted from its first element in either direction of
// summing, so the order of additions does not depend on where the row lies in memory.
#pragma once

#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow {

// What a CumSum of `T` is kept in: at least float, or an integer that wraps as `T` does.
template <typename T>
using ScanSum = typename reducing::Choose<reducing::kIsFloat<T>, Wide<T>, reducing::Word<T>>::Type;

// Two floats, rounded to a 16-bit `T` each. From Ampere on, that is one instruction.
template <typename T>
__device__ uint32_t round_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t word = 0;
  if constexpr (scalar::detail::kSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return uint32_t{T(high).bits} << 16 | T(low).bits;
#endif
}

// Consecutive elements, kept as words so that narrow ones do not take a register each.
template <typename T>
struct alignas(16) Pack {
  static constexpr int kSize = 16 / sizeof(T);

  reducing::Word<T> words[16 / sizeof(reducing::Word<T>)];

  __device__ T get(int i) const {
    if constexpr (sizeof(T) == 2) {
      return bits_as<T>(uint16_t(words[i / 2] >> (i % 2 * 16)));
    } else {
      return bits_as<T>(words[i]);
    }
  }

  __device__ void set(int i, T value) {
    if constexpr (sizeof(T) == 2) {
      words[i / 2] = __byte_perm(words[i / 2], bits_as<uint16_t>(value), i % 2 ? 0x5410 : 0x3254);
    } else {
      words[i] = bits_as<reducing::Word<T>>(value);
    }
  }

  // Rounds each sum to a `T`.
  __device__ static Pack of(const ScanSum<T> (&sums)[kSize]) {
    Pack pack = {};
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < kSize; i += 2) pack.words[i / 2] = round_pair<T>(sums[i], sums[i + 1]);
    } else {
#pragma unroll
      for (int i = 0; i < kSize; ++i) pack.set(i, sums[i]);
    }
    return pack;
  }

  __device__ Pack reversed() const {
    Pack result = {};
#pragma unroll
    for (int i = 0; i < kSize; ++i) result.set(i, get(kSize - 1 - i));
    return result;
  }
};

struct ScannedRow {
  LineGroup group;
  int64_t length;
  bool exclusive;
  bool reverse;

  __device__ bool holds(int64_t j) const { return !group.idle && uint64_t(j) < uint64_t(length); }
};

// The pack that starts at position `first`, with nothing to add outside the row.
template <typename T, typename Load>
__device__ Pack<T> gather_pack(const ScannedRow& row, int64_t first, const Load& load) {
  const int count = row.holds(first) ? ::min(row.length - first, int64_t(Pack<T>::kSize)) : 0;
  Pack<T> pack = {};
#pragma unroll
  for (int i = 0; i < Pack<T>::kSize; ++i)
    pack.set(i, i < count ? T(load(first + i)) : T(empty_sum<ScanSum<T>>()));
  return pack;
}

// How a RowTile reaches its row: it moves the packs at `first`, `first + step` and so on, some of
// which may lie outside the row. All the threads of a warp make each call together.
template <typename T, typename Load, typename Store>
struct PacksByElement {
  const ScannedRow& row;
  const Load& load_element;
  const Store& store_element;

  template <int kCount>
  __device__ void load(int64_t first, int step, Pack<T> (&packs)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i, first += step)
      packs[i] = gather_pack<T>(row, first, load_element);
  }

  template <int kCount>
  __device__ void store(int64_t first, int step, const Pack<T> (&packs)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i, first += step) {
#pragma unroll
      for (int j = 0; j < Pack<T>::kSize; ++j)
        if (row.holds(first + j)) store_element(first + j, packs[i].get(j));
    }
  }
};

// Adds `x` to a running sum, and gives the output for its position.
template <typename T>
__device__ T scan_step(ScanSum<T>& sum, ScanSum<T> x, bool exclusive) {
  const ScanSum<T> before = sum;
  sum += x;
  return T(exclusive ? before : sum);
}

// A thread's part of a tile. A warp's part is consecutive: kRounds times a pack for each lane.
// A kernel with registers to spare can keep 16-bit floats widened between its two passes.
template <typename T, int kRounds, bool kKeepsWidened = false>
class RowTile {
 public:
  using Sum = ScanSum<T>;
  static constexpr int kElementsPerThread = kRounds * Pack<T>::kSize;

  template <typename Packs>
  __device__ RowTile(const ScannedRow& row, int64_t tile, const Packs& packs) {
    packs.load(first(row, tile), step(row), packs_);
  }

  // Gives the tile's total. The whole block calls it.
  __device__ Sum prepare(const ScannedRow& row) {
    if (row.reverse) reverse_packs();
    Sum of_warp = empty_sum<Sum>();
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      widen(round);
      Sum own = widened_[round][0];
#pragma unroll
      for (int i = 1; i < Pack<T>::kSize; ++i) own += widened_[round][i];
      const Prefix<Sum> of_lanes = row.group.scan_lanes(own);
      before_[round] = of_warp + of_lanes.before;
      of_warp += of_lanes.total;
    }
    const Prefix<Sum> of_warps = row.group.scan_warps(of_warp);
#pragma unroll
    for (Sum& before : before_) before = of_warps.before + before;
    return of_warps.total;
  }

  // Stores the sums, given the one before the tile.
  template <typename Packs>
  __device__ void finish(const ScannedRow& row, int64_t tile, Sum carry, const Packs& packs) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (!kKeepsWidened) widen(round);
      Sum sum = carry + before_[round];
      Sum sums[Pack<T>::kSize];
#pragma unroll
      for (int i = 0; i < Pack<T>::kSize; ++i)
        sums[i] = scan_step<Sum>(sum, widened_[round][i], row.exclusive);
      packs_[round] = Pack<T>::of(sums);
    }
    if (row.reverse) reverse_packs();
    packs.store(first(row, tile), step(row), packs_);
  }

 private:
  __device__ static int64_t first(const ScannedRow& row, int64_t tile) {
    const int lane = row.group.rank() & (row.group.lanes() - 1);
    const int in_tile = (row.group.rank() - lane) * kRounds + lane;
    const int64_t along = (tile * row.group.threads * kRounds + in_tile) * Pack<T>::kSize;
    return row.reverse ? ((row.length - 1) & -int64_t(Pack<T>::kSize)) - along : along;
  }

  __device__ static int step(const ScannedRow& row) {
    return row.group.lanes() * (row.reverse ? -Pack<T>::kSize : Pack<T>::kSize);
  }

  __device__ void widen(int round) {
#pragma unroll
    for (int i = 0; i < Pack<T>::kSize; ++i) widened_[round][i] = Sum(packs_[round].get(i));
  }

  __device__ void reverse_packs() {
#pragma unroll
    for (Pack<T>& pack : packs_) pack = pack.reversed();
  }

  Pack<T> packs_[kRounds];
  Sum widened_[kRounds][Pack<T>::kSize];
  Sum before_[kRounds];  // What precedes each pack within the tile.
};

inline constexpr int kWholeRowRounds = 4;

// One group sums a whole row, loading each tile while it works on the one before.
template <typename T, typename Packs>
__device__ void scan_row(const ScannedRow& row, const Packs& packs) {
  using Tile = RowTile<T, kWholeRowRounds>;
  const int tile_length = row.group.threads * Tile::kElementsPerThread;
  auto carry = scan_start<ScanSum<T>>(row.exclusive);
  Tile next(row, 0, packs);
#pragma unroll 1
  for (int64_t tile = 0; tile * tile_length < row.length; ++tile) {
    Tile current = next;
    if ((tile + 1) * tile_length < row.length) next = Tile(row, tile + 1, packs);
    const auto total = current.prepare(row);
    current.finish(row, tile, carry, packs);
    carry += total;
  }
}

}  // namespace winnow
