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

  // Takes several items, so that their indices load together. Some item must exist. `kPairs`
  // adds the code to read two indices of a tuple in one load.
  template <int N, bool kPairs = false>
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
    if (kPairs && depth % 2 == 0 && !indices_are_32_bit &&
        reinterpret_cast<uintptr_t>(indices) % sizeof(longlong2) == 0)
      return add_index_pairs(run, static_cast<const longlong2*>(indices), tuple_numbers, rows);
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
  struct IndexedAxis {
    int64_t length;
    Index stride;

    // Moves a row along the axis, by the index that lies at `position` of the indices.
    __device__ void add(Run run, int64_t value, Index position, Index& row) const {
      if (row == kNowhere<Index>) return;
      const int64_t index = run.checked_index(value, length, position);
      row = index < 0 ? kNowhere<Index> : row + Index(index) * stride;
    }
  };

  __device__ IndexedAxis indexed_axis(Run run, int axis) const {
    return {run.size(indexed[axis].extent), Index(run.size(indexed[axis].stride))};
  }

  template <int N>
  __device__ void add_indices(Run run, const void* indices, const Index (&tuple_numbers)[N],
                              Index (&rows)[N]) const {
#pragma unroll 1
    for (int axis = 0; axis < depth; ++axis) {
      // The type is chosen once, or each load would wait for its twin of the other width.
      int64_t values[N] = {};
      const auto load_all = [&](const auto* typed) {
#pragma unroll
        for (int i = 0; i < N; ++i)
          if (rows[i] != kNowhere<Index>)
            values[i] = __ldg(typed + (tuple_numbers[i] * depth + axis));
      };
      indices_are_32_bit ? load_all(static_cast<const int32_t*>(indices))
                         : load_all(static_cast<const int64_t*>(indices));
      const IndexedAxis along = indexed_axis(run, axis);
#pragma unroll
      for (int i = 0; i < N; ++i)
        along.add(run, values[i], tuple_numbers[i] * depth + axis, rows[i]);
    }
  }

  // Separate loads would each request all the sectors of a warp's tuples.
  template <int N>
  __device__ void add_index_pairs(Run run, const longlong2* pairs, const Index (&tuple_numbers)[N],
                                  Index (&rows)[N]) const {
    constexpr int kBatch = N < 4 ? N : 4;  // More would take too many registers.
#pragma unroll 1
    for (int axis = 0; axis < depth; axis += 2) {
      const IndexedAxis outer = indexed_axis(run, axis), inner = indexed_axis(run, axis + 1);
#pragma unroll
      for (int first = 0; first < N; first += kBatch) {
        longlong2 values[kBatch] = {};
#pragma unroll
        for (int i = first; i < first + kBatch; ++i)
          if (rows[i] != kNowhere<Index>)
            values[i - first] = __ldg(pairs + (tuple_numbers[i] * depth + axis) / 2);
#pragma unroll
        for (int i = first; i < first + kBatch; ++i) {
          outer.add(run, values[i - first].x, tuple_numbers[i] * depth + axis, rows[i]);
          inner.add(run, values[i - first].y, tuple_numbers[i] * depth + axis + 1, rows[i]);
        }
      }
    }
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
  bool wide;     // As in RowWalk.

  RowLayout(const IndexPlan& plan, std::initializer_list<DeviceRef> places,
            const Recorder& recorder)
      : RowLayout(plan, widest_unit(plan.row_elements * dtype_size(plan.type), places), recorder) {}

  RowLayout(const IndexPlan& plan, int unit, const Recorder& recorder)
      : row_bytes(plan.row_elements * dtype_size(plan.type)),
        unit_bytes(unit),
        row_units(row_bytes / unit_bytes) {
    constexpr int64_t kMinWideUnits = 8;  // The most units that a thread of a RowWalk takes.
    const int64_t units = row_units.capacity();
    const int64_t indices = plan.tuples.capacity() * std::ssize(plan.indexed);
    work = std::max(plan.items.capacity() * units, indices > 0 ? plan.tuples.capacity() : 0);
    const int64_t data_span = plan.data_rows.capacity() * std::max<int64_t>(units, 1);
    narrow = is_narrow_span(std::max({work, data_span, indices}), recorder);
    wide = row_units.low >= kMinWideUnits &&
           row_bytes.low >= recorder.tuning("index_min_wide_row_bytes");
  }
};

}  // namespace winnow::indexing
