// The loop that the layout kernels share: each thread builds whole 16-byte vectors of a dense
// result, from units of any smaller power of two, and stores them aligned.
//
// What to write comes from a `Rows` type, with
//   Rows::Unit, Rows::Index
//   Index length()         units in a row
//   Index row_of(Index)    the row that holds a flat position
//   Line line(Index row)   a callable from column to Unit, which gets rising columns
#pragma once

#include <algorithm>

#include "core/dispatch.h"
#include "cuda_kernels/launch.h"

namespace winnow::layout {

inline constexpr int kThreads = 256;

template <typename Unit>
inline constexpr int kUnitsPerVector = kVectorBytes / sizeof(Unit);

// Small units already give a thread many loads to wait for, and more code to unroll.
template <typename Unit>
inline constexpr int kVectorsPerThread = sizeof(Unit) >= 8   ? 4
                                         : sizeof(Unit) == 4 ? 2
                                                             : 1;

// Units stay in registers of their own until the store, so that no load waits for another.
template <typename Unit>
struct Unpacked {
  Unit units[kUnitsPerVector<Unit>];

  __device__ __forceinline__ uint4 pack() const {
    if constexpr (sizeof(Unit) >= sizeof(uint32_t)) {
      return bits_as<uint4>(*this);
    } else {
      constexpr int kPerWord = sizeof(uint32_t) / sizeof(Unit);
      uint32_t words[4] = {};
#pragma unroll
      for (int i = 0; i < kUnitsPerVector<Unit>; ++i)
        words[i / kPerWord] |= uint32_t{units[i]} << (i % kPerWord * 8 * sizeof(Unit));
      return {words[0], words[1], words[2], words[3]};
    }
  }
};

// Reads the vector that starts at flat position `first`, which is below `total`.
template <typename Rows, typename Index = typename Rows::Index>
__device__ __forceinline__ auto read_vector(const Rows& rows, Index first, Index total) {
  using Unit = typename Rows::Unit;
  constexpr int kUnits = kUnitsPerVector<Unit>;
  const Index length = rows.length();
  Index row = rows.row_of(first);
  Index column = first - row * length;
  auto line = rows.line(row);
  Unpacked<Unit> vector{};
  if (kUnits == 1 || column + kUnits <= length) {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) vector.units[i] = line(column + i);
  } else {
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (first + i >= total) break;
      if (column == length) {
        column = 0;
        line = rows.line(++row);
      }
      vector.units[i] = line(column++);
    }
  }
  return vector;
}

// Only the last vector of a result can be partial.
template <typename Unit, typename Index>
__device__ __forceinline__ void write_vector(const Unpacked<Unit>& vector, Unit* to, Index first,
                                             Index total) {
  constexpr int kUnits = kUnitsPerVector<Unit>;
  if (first + kUnits <= total) {
    *reinterpret_cast<uint4*>(to + first) = vector.pack();
    return;
  }
#pragma unroll
  for (int i = 0; i < kUnits - 1; ++i)
    if (first + i < total) to[first + i] = vector.units[i];
}

// Writes `total` units, from a grid of any size.
template <typename Rows, typename Index = typename Rows::Index>
__device__ __forceinline__ void write_rows(const Rows& rows, Index total, typename Rows::Unit* to) {
  using Unit = typename Rows::Unit;
  constexpr int kVectors = kVectorsPerThread<Unit>;
  constexpr Index kStep = kThreads * kUnitsPerVector<Unit>;
  constexpr Index kTile = kStep * kVectors;
  for (Index first = blockIdx.x * kTile + threadIdx.x * kUnitsPerVector<Unit>; first < total;
       first += gridDim.x * kTile) {
    Unpacked<Unit> vectors[kVectors];
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      if (first + i * kStep < total) vectors[i] = read_vector(rows, first + i * kStep, total);
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      if (first + i * kStep < total) write_vector(vectors[i], to, first + i * kStep, total);
  }
}

// A base for Rows with 64-bit positions, which cost one division for each vector.
template <typename UnitType>
struct WideRows {
  using Unit = UnitType;
  using Index = int64_t;

  int64_t row_length;

  __device__ int64_t length() const { return row_length; }
  __device__ int64_t row_of(int64_t position) const { return position / row_length; }
};

inline Grid grid_of_tiles(int64_t tiles, const Recorder& recorder) {
  return {std::min(tiles, recorder.tuning("layout_max_blocks")), kThreads};
}

// The grid for write_rows.
template <typename Unit>
Grid grid_of_units(int64_t units, const Recorder& recorder) {
  constexpr int64_t kTile = kThreads * kUnitsPerVector<Unit> * kVectorsPerThread<Unit>;
  return grid_of_tiles(ceil_div(units, kTile), recorder);
}

// Visits the unit of `bytes`. `Widest` is Bytes16 for elements, or uint4 for aligned words.
template <typename Widest = Bytes16, typename Visitor>
void dispatch_unit(int64_t bytes, const Visitor& visit) {
  if (bytes == 1) return visit.template operator()<uint8_t>();
  if (bytes == 2) return visit.template operator()<uint16_t>();
  if (bytes == 4) return visit.template operator()<uint32_t>();
  if (bytes == 8) return visit.template operator()<uint64_t>();
  visit.template operator()<Widest>();
}

}  // namespace winnow::layout
