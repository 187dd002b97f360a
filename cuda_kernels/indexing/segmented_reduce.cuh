// A segmented reduce in serial order: it applies updates that are sorted by (row, item). Every
// column of a row is a serial chain; columns and rows run in parallel.
#pragma once

#include "cuda_kernels/indexing/scatter_regimes.cuh"

namespace winnow::indexing {

// Float addition, on `kColumns` columns at once.
template <typename T, int kColumns>
struct Sum {
  struct alignas(sizeof(T) * kColumns) Unit {
    T columns[kColumns];
  };
  static constexpr int kBatch = 4;  // Updates that a thread loads together.
  static constexpr int kChainUnroll = kColumns == 1 ? 8 : 2;

  __device__ Unit operator()(Unit held, const Unit& update) const {
#pragma unroll
    for (int i = 0; i < kColumns; ++i)
      held.columns[i] = T(Wide<T>(held.columns[i]) + Wide<T>(update.columns[i]));
    return held;
  }

  // A NaN stays a NaN, so this need not lengthen the chain.
  __device__ Unit finish(Unit sum) const {
#pragma unroll
    for (int i = 0; i < kColumns; ++i) sum.columns[i] = with_canonical_nan(sum.columns[i]);
    return sum;
  }
};

// Any reduction, on one column. A signed integer is held unsigned, and its sign bit is flipped
// for comparing.
template <typename T>
struct AnyReduction {
  using Unit = T;
  static constexpr int kBatch = 2,
                       kChainUnroll = 1;  // Lower, as there are many of these to compile.

  ScatterReduction reduction;
  bool flips_sign;

  __device__ T operator()(T held, T update) const {
    if constexpr (std::is_integral_v<T>) {
      const T flip = T(T{flips_sign} << (8 * sizeof(T) - 1));
      return reduce_update<T>(reduction, held ^ flip, update ^ flip) ^ flip;
    } else {
      return reduce_update(reduction, held, update);
    }
  }
  __device__ T finish(T value) const { return value; }
};

// Names one of the above, or a plain copy. One kernel holds them all, to spare compile time.
struct Combiner {
  ScatterReduction reduction;
  int32_t unit_bytes;
  DType type;  // Unsigned, for any integer.
  uint8_t flips_sign = 0;
  uint16_t padding = 0;
};

// `widest` is the widest unit that the rows allow.
Combiner combiner_for(const ScatterPlan& plan, int widest);

// A walk over a table of tasks, `columns` wide, that `workers` share. It divides only to start.
struct TaskCursor {
  uint64_t line, column;
  uint64_t line_step, column_step;
  uint64_t columns;

  __device__ TaskCursor(uint64_t worker, uint64_t workers, uint64_t table_columns)
      : line(worker / table_columns),
        column(worker - line * table_columns),
        line_step(workers / table_columns),
        column_step(workers - line_step * table_columns),
        columns(table_columns) {}

  __device__ void advance() {
    line += line_step;
    column += column_step;
    if (column < columns) return;
    column -= columns;
    ++line;
  }
};

// The bytes of each row that some threads work on, and this thread's place among them.
struct RowStrip {
  const uint8_t* updates;
  uint8_t* output;
  uint64_t row_bytes;
  uint64_t strip_bytes;
  uint32_t thread;
  uint32_t threads;

  template <typename Unit>
  __device__ Unit update(uint64_t item, uint64_t column) const {
    return reinterpret_cast<const Unit*>(updates + item * row_bytes)[column];
  }
  template <typename Unit>
  __device__ Unit& held(uint64_t row, uint64_t column) const {
    return reinterpret_cast<Unit*>(output + row * row_bytes)[column];
  }
};

// Threads take the segments that start in a chunk of places. Every `spacing`th place is a mark, and
// a segment that covers two marks is long: one thread would take longer over it than the others
// take over all their work, so a warp takes it.
struct SegmentSchedule {
  static constexpr uint32_t kMinSpacing = 16, kMaxSpacing = 1 << 20;

  uint32_t chunk;
  uint32_t spacing;  // A power of two, and no less than `chunk`.
  TaskCursor thread_tasks;
  TaskCursor warp_tasks;

  __device__ SegmentSchedule(uint32_t count, uint64_t columns, const RowStrip& strip)
      : thread_tasks(strip.thread, strip.threads, columns),
        warp_tasks(strip.thread / kWarpSize, strip.threads / kWarpSize, columns) {
    const uint32_t per_thread = ::min(count * columns / strip.threads, uint64_t{kMaxSpacing});
    chunk = ::max(1u, ::min(per_thread / 2, kMinSpacing));
    spacing = 1u << (31 - __clz(::max(per_thread, kMinSpacing)));
  }
};

template <typename Unit>
__device__ Unit unit_of_lane(const Unit& mine, int lane) {
  uint32_t words[ceil_div(sizeof(Unit), sizeof(uint32_t))] = {};
  memcpy(words, &mine, sizeof(Unit));
#pragma unroll
  for (uint32_t& word : words) word = __shfl_sync(kAllLanes, word, lane);
  Unit theirs;
  memcpy(&theirs, words, sizeof(Unit));
  return theirs;
}

// `Sorted` has a `count`, and for each place a `row` and an `item`. Past the end, and for a bad
// index, the row is kNoRow. A segment is all the places that have one row.
inline constexpr uint64_t kNoRow = kNowhere<uint64_t>;

// A `Sorted` of (row, item) words in shared memory.
template <int kItemBits>
struct PackedUpdates {
  const uint64_t* words;
  uint32_t count;

  __device__ static uint64_t pack(uint64_t row, uint64_t item) { return row << kItemBits | item; }

  __device__ uint64_t row(uint32_t place) const {
    return place < count ? words[place] >> kItemBits : kNoRow;
  }
  __device__ uint32_t item(uint32_t place) const {
    return words[place] & ((uint64_t{1} << kItemBits) - 1);
  }
};

template <typename Sorted, typename Combine>
class SegmentedReduce {
 public:
  __device__ SegmentedReduce(Sorted sorted, RowStrip strip, Combine combine,
                             const SegmentSchedule& schedule)
      : sorted_(sorted),
        strip_(strip),
        combine_(combine),
        chunk_(schedule.chunk),
        spacing_(schedule.spacing) {}

  __device__ __forceinline__ void reduce_all(TaskCursor thread_tasks, TaskCursor warp_tasks) const {
    for (; thread_tasks.line * chunk_ < sorted_.count; thread_tasks.advance())
      reduce_short_segments(thread_tasks.line * chunk_, thread_tasks.column);
    for (; (warp_tasks.line + 1) * spacing_ < sorted_.count; warp_tasks.advance())
      reduce_long_segment(warp_tasks.line * spacing_, warp_tasks.column);
  }

 private:
  using Unit = typename Combine::Unit;
  static constexpr int kBatch = Combine::kBatch;

  __device__ bool is_long(uint32_t start, uint64_t row) const {
    return sorted_.row(((start + spacing_ - 1) & -spacing_) + spacing_) == row;
  }

  // For one thread: the segments that start in a chunk, wherever they end.
  __device__ __forceinline__ void reduce_short_segments(uint32_t place, uint64_t column) const {
    const uint32_t end = place + chunk_;
    if (place > 0) {
      const uint64_t earlier = sorted_.row(place - 1);
      while (place < end && sorted_.row(place) == earlier) ++place;
    }
    while (place < end) {
      const uint64_t row = sorted_.row(place);
      if (row == kNoRow || is_long(place, row)) return;  // Either outlasts the chunk.
      Unit& target = strip_.held<Unit>(row, column);
      Unit value = target;
      for (int taken = kBatch; taken == kBatch; place += taken) {
        Unit updates[kBatch];
        taken = load_batch(place, 1, row, column, updates);
#pragma unroll
        for (int i = 0; i < kBatch; ++i)
          if (i < taken) value = combine_(value, updates[i]);
      }
      target = combine_.finish(value);
    }
  }

  // For one warp: the long segment, if any, whose first mark is `mark`. The lanes load updates side
  // by side and then all follow the chain, so that it waits on arithmetic and seldom on memory.
  __device__ __forceinline__ void reduce_long_segment(uint32_t mark, uint64_t column) const {
    const uint64_t row = sorted_.row(mark), after = sorted_.row(mark + spacing_);
    const uint64_t before = mark > 0 ? sorted_.row(mark - spacing_) : kNoRow;
    if (row == kNoRow || after != row || before == row) return;
    uint32_t place = mark;
    for (uint32_t step = spacing_ / 2; step > 0 && mark > 0; step /= 2)
      if (sorted_.row(place - step) == row) place -= step;

    const uint32_t lane = threadIdx.x % kWarpSize;
    Unit& target = strip_.held<Unit>(row, column);
    Unit value = target;
    Unit updates[kBatch];
    int taken = load_batch(place + lane, kWarpSize, row, column, updates);
    while (__any_sync(kAllLanes, taken > 0)) {
      place += kBatch * kWarpSize;
      Unit next[kBatch];
      const int next_taken = load_batch(place + lane, kWarpSize, row, column, next);
      // The batch shifts down, since an index that varies would move it out of registers.
#pragma unroll 1
      for (int done = 0; done < kBatch; ++done) {
        const int lanes = __popc(__ballot_sync(kAllLanes, done < taken));
#pragma unroll Combine::kChainUnroll
        for (int from = 0; from < lanes; ++from)
          value = combine_(value, unit_of_lane(updates[0], from));
#pragma unroll
        for (int i = 1; i < kBatch; ++i) updates[i - 1] = updates[i];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) updates[i] = next[i];
      taken = next_taken;
    }
    __syncwarp();
    if (lane == 0) target = combine_.finish(value);
  }

  // Loads the updates at `place`, `place + step` and so on, and says how many belong to `row`.
  __device__ __forceinline__ int load_batch(uint32_t place, uint32_t step, uint64_t row,
                                            uint64_t column, Unit (&updates)[kBatch]) const {
    uint64_t rows[kBatch];
    uint32_t items[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      rows[i] = sorted_.row(place + i * step);
      items[i] = place + i * step < sorted_.count ? sorted_.item(place + i * step) : 0;
    }
    int taken = 0;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      updates[i] = rows[i] == row ? strip_.update<Unit>(items[i], column) : Unit{};
      taken += rows[i] == row ? 1 : 0;
    }
    return taken;
  }

  Sorted sorted_;
  RowStrip strip_;
  Combine combine_;
  uint32_t chunk_;
  uint32_t spacing_;
};

// With no reduction, only the last update of each segment moves.
template <typename Unit, typename Sorted>
__device__ __forceinline__ void copy_last_updates(Sorted sorted, RowStrip strip, TaskCursor task) {
  constexpr int kBatch = 4;
  while (task.line < sorted.count) {
    Unit values[kBatch] = {};
    Unit* targets[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i, task.advance()) {
      const uint64_t row = sorted.row(task.line);
      if (row == sorted.row(task.line + 1)) continue;
      targets[i] = &strip.held<Unit>(row, task.column);
      values[i] = strip.update<Unit>(sorted.item(task.line), task.column);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (targets[i] != nullptr) *targets[i] = values[i];
  }
}

template <typename Sorted>
__device__ __forceinline__ void reduce_segments(Combiner combiner, Sorted sorted, RowStrip strip) {
  if (sorted.count == 0 || strip.strip_bytes == 0) return;
  const uint64_t columns = strip.strip_bytes >> (__ffs(combiner.unit_bytes) - 1);
  const SegmentSchedule schedule(sorted.count, columns, strip);
  if (combiner.reduction == ScatterReduction::kNone)
    return with_unit(combiner.unit_bytes, [&]<typename Unit>() {
      copy_last_updates<Unit>(sorted, strip, schedule.thread_tasks);
    });

  const auto reduce_by = [&]<typename Combine>(Combine combine) {
    SegmentedReduce<Sorted, Combine>(sorted, strip, combine, schedule)
        .reduce_all(schedule.thread_tasks, schedule.warp_tasks);
  };
  const auto reduce = [&]<typename T>(T) {
    reduce_by(AnyReduction<T>{combiner.reduction, combiner.flips_sign != 0});
  };
  const bool is_vector = combiner.unit_bytes == kVectorBytes;
  switch (combiner.type) {
    case DType::kFloat32:
      if (combiner.reduction != ScatterReduction::kAdd) return reduce(float{});
      return is_vector ? reduce_by(Sum<float, 4>{}) : reduce_by(Sum<float, 1>{});
    case DType::kFloat16:
      return is_vector ? reduce_by(Sum<Half, 8>{}) : reduce(Half{});
    case DType::kBFloat16:
      return is_vector ? reduce_by(Sum<BFloat16, 8>{}) : reduce(BFloat16{});
    case DType::kFloat64:
      return reduce(double{});
    case DType::kComplex64:
      return reduce(Complex<float>{});
    case DType::kComplex128:
      return reduce(Complex<double>{});
    case DType::kUint8:
      return reduce(uint8_t{});
    case DType::kUint16:
      return reduce(uint16_t{});
    case DType::kUint32:
      return reduce(uint32_t{});
    default:
      return reduce(uint64_t{});
  }
}

}  // namespace winnow::indexing
