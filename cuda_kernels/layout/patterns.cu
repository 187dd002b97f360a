// Kernels whose elements follow from their position.
#include <cstring>
#include <limits>

#include "cuda_kernels/layout/layout.h"
#include "cuda_kernels/primitives/packed_rows.cuh"

namespace winnow::layout {
namespace {

// Rows for a result with no structure: `element` maps a flat position to its unit.
template <typename Unit, typename Element>
struct OneRow : WideRows<Unit> {
  Element element;

  __device__ int64_t row_of(int64_t) const { return 0; }
  __device__ Element line(int64_t) const { return element; }
};

template <typename Unit, typename Element>
__device__ __forceinline__ void write_flat(int64_t count, Unit* to, const Element& element) {
  write_rows(OneRow<Unit, Element>{{count}, element}, count, to);
}

template <typename Unit>
Unit unit_of(const Tensor& value) {
  Unit unit{};
  if (value.size() > 0) std::memcpy(&unit, value.data(), sizeof(unit));
  return unit;
}

template <typename Unit>
struct Constant {
  Unit value;

  __device__ Unit operator()(int64_t) const { return value; }
};

template <typename Unit>
__global__ void __launch_bounds__(kThreads) fill(Run run, Dim count, Unit value, Unit* to) {
  write_flat(run.size(count), to, Constant<Unit>{value});
}

template <typename Unit>
struct IntegerSteps {
  int64_t start;
  int64_t step;

  __device__ Unit operator()(int64_t i) const { return static_cast<Unit>(start + i * step); }
};

template <typename T, typename Unit>
struct RealSteps {
  double start;
  double step;

  __device__ Unit operator()(int64_t i) const {
    return bits_as<Unit>(T(static_cast<Wide<T>>(start + static_cast<double>(i) * step)));
  }
};

template <typename T>
using UnitOf = std::conditional_t<sizeof(T) == 2, uint16_t,
                                  std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

template <typename Unit>
__global__ void __launch_bounds__(kThreads)
    integer_range(Run run, Dim count, Dim start, int64_t step, Unit* to) {
  write_flat(run.size(count), to, IntegerSteps<Unit>{run.size(start), step});
}

template <typename T, typename Unit>
__global__ void __launch_bounds__(kThreads)
    real_range(Run run, Dim count, double start, double step, Unit* to) {
  write_flat(run.size(count), to, RealSteps<T, Unit>{start, step});
}

// The diagonals `lowest` to `highest` of each matrix, as in a band matrix.
struct Band {
  Dim matrices;
  Dim rows;
  Dim columns;
  int64_t lowest;
  int64_t highest;
};

// Zero, except in the band. There `element` maps a flat position to its unit.
template <typename Unit, typename Element>
struct BandRows : WideRows<Unit> {
  int64_t matrix_rows;
  int64_t lowest;
  int64_t highest;
  Element element;

  struct Line {
    const BandRows* rows;
    int64_t first;  // The row's flat position.
    int64_t row_in_matrix;

    __device__ Unit operator()(int64_t column) const {
      const int64_t diagonal = column - row_in_matrix;
      Unit unit{};
      if (diagonal >= rows->lowest && diagonal <= rows->highest)
        unit = rows->element(first + column);
      return unit;
    }
  };

  __device__ Line line(int64_t row) const {
    return {this, row * this->row_length, row % matrix_rows};
  }
};

template <typename Unit, typename Element>
__device__ __forceinline__ void write_band(Run run, const Band& band, Unit* to, Element element) {
  const BandRows<Unit, Element> rows{
      {run.size(band.columns)}, run.size(band.rows), band.lowest, band.highest, element};
  write_rows(rows, run.size(band.matrices) * rows.matrix_rows * rows.row_length, to);
}

template <typename Unit>
__global__ void __launch_bounds__(kThreads) fill_band(Run run, Band band, Unit value, Unit* to) {
  write_band(run, band, to, Constant<Unit>{value});
}

template <typename Unit>
__global__ void __launch_bounds__(kThreads)
    copy_band(Run run, Band band, const Unit* __restrict__ from, Unit* __restrict__ to) {
  write_band(run, band, to, [from](int64_t at) { return from[at]; });
}

// A real index is truncated. One that does not fit, or NaN, selects nothing.
template <typename T>
__device__ int64_t index_from(const void* indices, int64_t at) {
  const T index = static_cast<const T*>(indices)[at];
  if constexpr (std::is_integral_v<T>) {
    return static_cast<int64_t>(index);
  } else {
    const double real = static_cast<Wide<T>>(index);
    return fabs(real) < 0x1p63 ? static_cast<int64_t>(real) : std::numeric_limits<int64_t>::max();
  }
}

// Out of line, so that one kernel serves every index type.
template <typename... Ts>
__device__ __noinline__ int64_t read_index(Types<Ts...>, DType type, const void* indices,
                                           int64_t at) {
  int64_t index = 0;
  ((type == kDTypeOf<Ts> ? void(index = index_from<Ts>(indices, at)) : void()), ...);
  return index;
}

// With the depth axis last, a row is one index's; otherwise it runs along the inner axes.
template <typename Unit>
struct OneHotRows : WideRows<Unit> {
  const void* indices;
  DType index_type;
  int64_t depth;
  bool depth_is_last;
  bool wraps;
  Unit off;
  Unit on;

  __device__ int64_t hot(int64_t at) const {
    const int64_t index = read_index(NumberTypes{}, index_type, indices, at);
    return wraps ? wrap_index(index, depth) : index;
  }

  struct Line {
    const OneHotRows* rows;
    int64_t first_index;
    int64_t wanted;  // The hot column, or else this row's place along the depth.

    __device__ Unit operator()(int64_t column) const {
      const int64_t found = rows->depth_is_last ? column : rows->hot(first_index + column);
      Unit unit = rows->off;
      if (found == wanted) unit = rows->on;
      return unit;
    }
  };

  __device__ Line line(int64_t row) const {
    if (depth_is_last) return {this, 0, hot(row)};
    return {this, row / depth * this->row_length, row % depth};
  }
};

template <typename Unit>
__global__ void __launch_bounds__(kThreads)
    one_hot(Run run, AxisSplit result, bool wraps, DType index_type, const void* indices,
            const Unit* values, Unit* to) {
  const int64_t classes = run.size(result.length);
  const int64_t width = run.size(result.inner);
  const OneHotRows<Unit> rows{{width == 1 ? classes : width},
                              indices,
                              index_type,
                              classes,
                              width == 1,
                              wraps,
                              values[0],
                              values[1]};
  write_rows(rows, run.size(result.outer) * classes * width, to);
}

template <typename Unit>
struct ReversedRows : WideRows<Unit> {
  Run run;
  int64_t batches;
  int64_t steps;
  bool time_major;
  const int64_t* lengths;
  const Unit* from;

  struct Line {
    const Unit* from;  // Null in a sequence whose length is out of range.

    __device__ Unit operator()(int64_t column) const {
      return from != nullptr ? __ldg(from + column) : Unit{};
    }
  };

  __device__ Line line(int64_t row) const {
    const int64_t minors = time_major ? batches : steps;
    const int64_t major = row / minors;
    const int64_t minor = row - major * minors;
    const int64_t batch = time_major ? minor : major;
    const int64_t step = time_major ? major : minor;
    const int64_t length = lengths[batch];
    if (length < 0 || length > steps) {
      run.fail(FaultKind::kValueOutOfRange, batch, length, steps);
      return {nullptr};
    }
    const int64_t jump = step < length ? length - 1 - 2 * step : 0;
    return {from + (row + jump * (time_major ? batches : 1)) * this->row_length};
  }
};

struct Sequences {
  Dim batches;
  Dim steps;
  Dim step_units;
  int64_t time_major;
};

// Without a block count, ptxas spills a few registers to fit one block more.
template <typename Unit>
__global__ void __launch_bounds__(kThreads, 2)
    reverse_sequence(Run run, Sequences shape, const int64_t* lengths, const Unit* from, Unit* to) {
  const ReversedRows<Unit> rows{{run.size(shape.step_units)},
                                run,
                                run.size(shape.batches),
                                run.size(shape.steps),
                                shape.time_major != 0,
                                lengths,
                                from};
  write_rows(rows, rows.batches * rows.steps * rows.row_length, to);
}

}  // namespace
}  // namespace winnow::layout

namespace winnow {

using layout::dispatch_unit;
using layout::grid_of_units;

void launch_fill(const FillPlan& plan, DeviceRef y, Recorder& recorder) {
  dispatch_unit(plan.value.bytes(), [&]<typename Unit>() {
    recorder.launch("fill_value", layout::fill<Unit>,
                    grid_of_units<Unit>(plan.count.capacity(), recorder), recorder.run(),
                    plan.count, layout::unit_of<Unit>(plan.value), y);
  });
}

void launch_range(const RangePlan& plan, DeviceRef y, Recorder& recorder) {
  dispatch(FloatTypes{} + Types<int16_t, int32_t, int64_t>{}, plan.type, [&]<typename T>() {
    using Unit = layout::UnitOf<T>;
    const Grid grid = grid_of_units<Unit>(plan.count.capacity(), recorder);
    if constexpr (std::is_integral_v<T>) {
      recorder.launch("range", layout::integer_range<Unit>, grid, recorder.run(), plan.count,
                      plan.integer_start, plan.integer_step, y);
    } else {
      recorder.launch("range", layout::real_range<T, Unit>, grid, recorder.run(), plan.count,
                      plan.real_start, plan.real_step, y);
    }
  });
}

void launch_band(const BandPlan& plan, int element_bytes, DeviceRef x, DeviceRef y,
                 Recorder& recorder) {
  const int64_t elements = capacity({plan.matrices, plan.rows, plan.columns});
  const layout::Band band{plan.matrices, plan.rows, plan.columns, plan.lowest, plan.highest};
  dispatch_unit(element_bytes, [&]<typename Unit>() {
    const Grid grid = grid_of_units<Unit>(elements, recorder);
    if (x)
      return recorder.launch("band", layout::copy_band<Unit>, grid, recorder.run(), band, x, y);
    recorder.launch("band", layout::fill_band<Unit>, grid, recorder.run(), band,
                    layout::unit_of<Unit>(plan.value), y);
  });
}

void launch_one_hot(const OneHotPlan& plan, const DeviceTensor& indices, const DeviceTensor& values,
                    DeviceRef y, Recorder& recorder) {
  const int64_t elements = capacity({plan.outer, plan.depth, plan.inner});
  dispatch_unit(dtype_size(values.type), [&]<typename Unit>() {
    recorder.launch("one_hot", layout::one_hot<Unit>, grid_of_units<Unit>(elements, recorder),
                    recorder.run(), AxisSplit{plan.outer, plan.depth, plan.inner}, plan.wraps,
                    indices.type, indices.data, values.data, y);
  });
}

void launch_reverse_sequence(const ReverseSequencePlan& plan, int element_bytes, DeviceRef x,
                             DeviceRef lengths, DeviceRef y, Recorder& recorder) {
  const Dim row_bytes = plan.inner * element_bytes;
  const int64_t unit_bytes = power_of_two_factor(row_bytes, x.alignment());
  const Dim row_units = row_bytes / unit_bytes;
  const int64_t units = capacity({plan.batches, plan.steps, row_units});
  dispatch_unit<uint4>(unit_bytes, [&]<typename Unit>() {
    recorder.launch("reverse_sequence", layout::reverse_sequence<Unit>,
                    grid_of_units<Unit>(units, recorder), recorder.run(),
                    layout::Sequences{plan.batches, plan.steps, row_units, plan.time_major},
                    lengths, x, y);
  });
}

}  // namespace winnow
