// What the gather and scatter kernels share: from an item to its row, and from there to the units,
// of 1 to 16 bytes, in which rows move.
#pragma once

#include <algorithm>

#include "core/plans/indexing.h"
#include "cuda_kernels/indexing/gather.h"
#include "cuda_kernels/launch.h"
#include "cuda_kernels/primitives/divisor.h"
#include "cuda_kernels/primitives/warp.cuh"

namespace winnow::indexing {

inline constexpr int kThreads = 256;

// In place of a row or an offset: there is no such item, or its index is out of range.
template <typename Index>
inline constexpr Index kNowhere = ~Index{0};

template <typename Index>
__device__ Index thread_in_grid() {
  return Index{blockIdx.x} * blockDim.x + threadIdx.x;
}

template <typename Index>
__device__ Index threads_in_grid() {
  return Index{gridDim.x} * blockDim.x;
}

// A size to divide by: with a multiplication, where the host knows it.
template <typename Index>
struct Radix {
  Dim size;
  Divisor<Index> known;

  Radix() = default;
  explicit Radix(const Dim& dim) : size(dim), known(dim.capacity()) {}

  // The size must not be 0.
  template <int N>
  __device__ void divide(Run run, const Index (&numbers)[N], Index (&quotients)[N],
                         Index (&remainders)[N]) const {
    const auto divide_each = [&](Index by, auto quotient_of) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const Index quotient = quotient_of(numbers[i]);
        remainders[i] = numbers[i] - quotient * by;
        quotients[i] = quotient;
      }
    };
    if (size.is_known())
      return divide_each(known.divisor, [&](Index n) { return known.quotient(n); });
    const Index by = run.size(size);
    divide_each(by, [by](Index n) { return n / by; });
  }
};

// An IndexPlan as a kernel argument.
template <typename Index>
struct RowLocator {
  struct Position {
    Radix<Index> extent;
    Dim stride;
  };

  Dim items;
  Dim tuples;
  Dim outermost_stride = 0;
  Position inner_positions[kMaxIndexAxes - 1] = {};  // Innermost first.
  IndexPlan::Axis indexed[kMaxIndexAxes] = {};
  int32_t inner_position_count = 0;
  int32_t depth;
  int32_t indices_are_32_bit;
  int32_t reuses_tuples;   // If so, there is one inner position, and it numbers the tuples.
  int64_t stops_at_fault;  // Whether no item has a row once an earlier launch has failed.

  explicit RowLocator(const IndexPlan& plan, bool stops = false)
      : items(plan.items),
        tuples(plan.tuples),
        depth(static_cast<int32_t>(plan.indexed.size())),
        indices_are_32_bit(plan.index_type == DType::kInt32),
        reuses_tuples(!provably_equal(plan.items, plan.tuples)),
        stops_at_fault(stops) {
    std::copy(plan.indexed.begin(), plan.indexed.end(), indexed);
    if (plan.positions.empty()) return;
    outermost_stride = plan.positions.front().stride;
    for (auto axis = plan.positions.rbegin(); axis + 1 != plan.positions.rend(); ++axis)
      inner_positions[inner_position_count++] = {Radix<Index>(axis->extent), axis->stride};
  }

  // Takes several items, so that their indices load together. Some item must exist.
  template <int N>
  __device__ void locate(Run run, const void* indices, const Index (&wanted)[N],
                         Index (&rows)[N]) const {
    Index rest[N], coordinates[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      rest[i] = coordinates[i] = wanted[i];
      rows[i] = 0;
    }
#pragma unroll 1
    for (int axis = 0; axis < inner_position_count; ++axis) {
      inner_positions[axis].extent.divide(run, rest, rest, coordinates);
      const Index stride = run.size(inner_positions[axis].stride);
#pragma unroll
      for (int i = 0; i < N; ++i) rows[i] += coordinates[i] * stride;
    }
    const Index count = stops_at_fault && run.has_failed() ? 0 : run.size(items);
    const Index stride = run.size(outermost_stride);
    Index tuple_numbers[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      rows[i] = wanted[i] < count ? rows[i] + rest[i] * stride : kNowhere<Index>;
      tuple_numbers[i] = reuses_tuples ? coordinates[i] : wanted[i];
    }
    add_indices(run, indices, tuple_numbers, rows);
  }

  // For the whole grid to call where it has nothing to move.
  __device__ void check_indices(Run run, const void* indices) const {
    const Index count = depth > 0 ? run.size(tuples) : 0;
    for (Index tuple = thread_in_grid<Index>(); tuple < count; tuple += threads_in_grid<Index>()) {
      Index row[] = {0};
      add_indices<1>(run, indices, {tuple}, row);
    }
  }

 private:
  template <int N>
  __device__ void add_indices(Run run, const void* indices, const Index (&tuple_numbers)[N],
                              Index (&rows)[N]) const {
#pragma unroll 1
    for (int axis = 0; axis < depth; ++axis) {
      int64_t values[N];
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const Index at = tuple_numbers[i] * depth + axis;
        values[i] = 0;
        if (rows[i] == kNowhere<Index>) continue;
        values[i] = indices_are_32_bit ? __ldg(static_cast<const int32_t*>(indices) + at)
                                       : __ldg(static_cast<const int64_t*>(indices) + at);
      }
      const int64_t length = run.size(indexed[axis].extent);
      const Index stride = run.size(indexed[axis].stride);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (rows[i] == kNowhere<Index>) continue;
        const int64_t index = run.checked_index(values[i], length, tuple_numbers[i] * depth + axis);
        rows[i] = index < 0 ? kNowhere<Index> : rows[i] + Index(index) * stride;
      }
    }
  }
};

// Enough loads in flight for each thread to keep the memory busy.
template <typename Unit>
inline constexpr int kUnitsPerThread = sizeof(Unit) >= 8 ? 4 : 8;

// For __launch_bounds__: as many blocks on a multiprocessor as leave a UnitWalk its registers.
template <typename Unit, typename Index>
inline constexpr int kMinBlocks = sizeof(Index) == 8          ? 2
                                  : kUnitsPerThread<Unit> > 4 ? 3
                                                              : 4;

// The units of all items, laid end to end and shared out among a grid's warps.
template <typename Index>
struct UnitWalk {
  Radix<Index> row_units;
  int32_t wide;  // Whether a warp's share spans at most as many rows as it has lanes.
  int32_t padding = 0;

  // Calls `move(first, offsets)`, where `offsets[i]` is the place in the data of unit
  // `first + i * kWarpSize`. `rows_of` is like RowLocator::locate.
  template <int N, typename RowsOf, typename Move>
  __device__ void for_each_share(Run run, Index units, RowsOf rows_of, Move move) const {
    const Index lane = threadIdx.x % kWarpSize, width = run.size(row_units.size);
    for (Index share = (thread_in_grid<Index>() - lane) * N; share < units;
         share += threads_in_grid<Index>() * N) {
      Index numbers[N], items[N], columns[N], offsets[N];
#pragma unroll
      for (int i = 0; i < N; ++i) numbers[i] = share + i * kWarpSize + lane;
      row_units.divide(run, numbers, items, columns);
      if (wide) {
        locate_once(items, rows_of, offsets);
      } else {
        rows_of(items, offsets);
      }
#pragma unroll
      for (int i = 0; i < N; ++i)
        if (offsets[i] != kNowhere<Index>) offsets[i] = offsets[i] * width + columns[i];
      move(share + lane, offsets);
    }
  }

 private:
  // Each of the warp's items is located by one lane, which hands its row to the others.
  template <int N, typename RowsOf>
  __device__ static void locate_once(const Index (&items)[N], RowsOf rows_of, Index (&rows)[N]) {
    const Index first = __shfl_sync(kAllLanes, items[0], 0);
    const Index last = __shfl_sync(kAllLanes, items[N - 1], kWarpSize - 1);
    const Index mine[] = {first + threadIdx.x % kWarpSize};
    Index row[] = {kNowhere<Index>};
    if (mine[0] <= last) rows_of(mine, row);
#pragma unroll
    for (int i = 0; i < N; ++i) rows[i] = __shfl_sync(kAllLanes, row[0], int(items[i] - first));
  }
};

// Calls `visit.operator()<Unit>()` with the unit of so many bytes, on the host or the device.
#pragma nv_exec_check_disable
template <typename Visitor>
WINNOW_HOST_DEVICE void with_unit(int bytes, Visitor visit) {
  if (bytes == 16) return visit.template operator()<uint4>();
  if (bytes == 8) return visit.template operator()<uint64_t>();
  if (bytes == 4) return visit.template operator()<uint32_t>();
  if (bytes == 2) return visit.template operator()<uint16_t>();
  return visit.template operator()<uint8_t>();
}

// Whether offsets up to `span`, and the few past it that a last block computes, may be 32-bit.
inline bool is_narrow_span(int64_t span, const Recorder& recorder) {
  constexpr int64_t kOverrun = 1 << 16;
  return recorder.fits_32_bits(span) && recorder.fits_32_bits(span + kOverrun);
}

template <typename Visitor>
void with_index(bool narrow, Visitor visit) {
  narrow ? visit.template operator()<uint32_t>() : visit.template operator()<uint64_t>();
}

// The widest unit that divides `bytes`, whatever its count turns out to be, and suits each place.
inline int widest_unit(const Dim& bytes, std::initializer_list<DeviceRef> places) {
  int64_t bits = kVectorBytes | bytes.scale | bytes.offset | bytes.low | bytes.high;
  for (const DeviceRef& place : places) bits |= place.alignment();
  return static_cast<int>(bits & -bits);
}

// Kernels loop over their work, so a grid for a large capacity need not be as large.
inline Grid grid_for(int64_t work, int64_t work_per_thread, const Recorder& recorder) {
  const int64_t most =
      recorder.device().multiprocessors * recorder.tuning("index_blocks_per_multiprocessor");
  return {std::min(ceil_div(work, kThreads * work_per_thread), most), kThreads};
}

// How a plan's rows move between the given places.
struct RowLayout {
  Dim row_bytes;
  int unit_bytes;
  Dim row_units;
  int64_t work;  // The most units to move, or tuples to check.
  bool narrow;   // Whether 32-bit offsets will do.
  bool wide;     // As in UnitWalk.

  RowLayout(const IndexPlan& plan, std::initializer_list<DeviceRef> places,
            const Recorder& recorder)
      : RowLayout(plan, widest_unit(plan.row_elements * dtype_size(plan.type), places), recorder) {}

  RowLayout(const IndexPlan& plan, int unit, const Recorder& recorder)
      : row_bytes(plan.row_elements * dtype_size(plan.type)),
        unit_bytes(unit),
        row_units(row_bytes / unit_bytes) {
    constexpr int64_t kMinWideUnits = kUnitsPerThread<uint8_t>;
    const int64_t units = row_units.capacity();
    const int64_t indices = plan.tuples.capacity() * std::ssize(plan.indexed);
    work = std::max(plan.items.capacity() * units, indices > 0 ? plan.tuples.capacity() : 0);
    const int64_t data_span = plan.data_rows.capacity() * std::max<int64_t>(units, 1);
    narrow = is_narrow_span(std::max({work, data_span, indices}), recorder);
    wide = row_units.low >= kMinWideUnits &&
           row_bytes.low >= recorder.tuning("index_min_wide_row_bytes");
  }

  template <typename Index>
  UnitWalk<Index> walk() const {
    return {Radix<Index>(row_units), wide};
  }
};

}  // namespace winnow::indexing
