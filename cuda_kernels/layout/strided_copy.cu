// Copies a strided view into a dense result. docs/kernels/slice-layout.md lists the regimes.
#include <cstdlib>

#include "cuda_kernels/layout/layout.h"
#include "cuda_kernels/primitives/divisor.h"
#include "cuda_kernels/primitives/funnel_shift.cuh"
#include "cuda_kernels/primitives/packed_rows.cuh"
#include "cuda_kernels/primitives/warp.cuh"

namespace winnow::layout {
namespace {

// More axes than this go in a table in memory, and not in the kernel's arguments.
constexpr int kArgumentAxes = 6;

// No tensor has more axes that are longer than 1.
constexpr int kMaxAxes = 64;

template <typename Index>
struct AxisArgument {
  Dim extent = 1;
  Dim stride = 0;
  Divisor<Index> known_extent;  // Spares the kernel a division where the host knows the extent.
  Index padding = 0;            // Zeroed, so that equal arguments have equal bytes.
};

template <typename Index>
struct ViewArgument {
  Dim offset = 0;
  int64_t rank = 0;
  AxisArgument<Index> axes[kArgumentAxes];
};

// Index is unsigned: a negative stride wraps, and so does the sum, back into the source.
template <typename Index>
struct alignas(16) Axis {
  Divisor<Index> extent;
  Index stride;
};

// A view with its Dims evaluated, as Rows. Its axes are in shared memory.
template <typename UnitType, typename IndexType>
struct View {
  using Unit = UnitType;
  using Index = IndexType;

  const Unit* from;
  const Axis<Index>* axes;
  int rank;
  Index offset;
  Index total;
  Axis<Index> inner;

  struct Line {
    const Unit* from;
    Index start;
    Index stride;

    __device__ Unit operator()(Index column) const {
      return __ldg(from + Index(start + column * stride));
    }
  };

  __device__ Index length() const { return inner.extent.divisor; }
  __device__ Index row_of(Index position) const { return inner.extent.quotient(position); }

  __device__ Line line(Index row) const {
    Index start = offset;
#pragma unroll 1
    for (int axis = rank - 2; axis > 0; --axis) {
      const Axis<Index> along = axes[axis];
      const Index outer = along.extent.quotient(row);
      start += (row - outer * along.extent.divisor) * along.stride;
      row = outer;
    }
    return {from, start + row * axes[0].stride, inner.stride};
  }
};

// Every thread of the block calls this.
template <typename Unit, typename Index>
__device__ __forceinline__ View<Unit, Index> resolve(const Run& run,
                                                     const ViewArgument<Index>& view,
                                                     const AxisArgument<Index>* more_axes,
                                                     const Unit* from) {
  __shared__ alignas(16) unsigned char storage[kMaxAxes * sizeof(Axis<Index>)];
  auto* const axes = reinterpret_cast<Axis<Index>*>(storage);
  const int rank = view.rank;
  bool empty = false;
  if (threadIdx.x < rank) {
    AxisArgument<Index> axis;
    if (threadIdx.x < kArgumentAxes) {
      axis = view.axes[threadIdx.x];
    } else {
      axis = more_axes[threadIdx.x - kArgumentAxes];
    }
    const int64_t extent = run.size(axis.extent);
    empty = extent == 0;
    axes[threadIdx.x] = {axis.extent.is_known() ? axis.known_extent : Divisor<Index>(extent),
                         static_cast<Index>(run.size(axis.stride))};
  }
  Index total = __syncthreads_or(empty) ? 0 : 1;
#pragma unroll 1
  for (int axis = 0; axis < rank; ++axis) total *= axes[axis].extent.divisor;
  return {from, axes, rank, static_cast<Index>(run.size(view.offset)), total, axes[rank - 1]};
}

template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads)
    copy_packed(Run run, ViewArgument<Index> argument, const AxisArgument<Index>* more_axes,
                const Unit* from, Unit* to) {
  const auto view = resolve(run, argument, more_axes, from);
  write_rows(view, view.total, to);
}

// Without a block count, ptxas spills a few registers to fit one block more.
template <typename Index>
constexpr int kMinBlocks = sizeof(Index) == 8 ? 2 : 3;

template <typename Unit>
constexpr int kStridedUnits = sizeof(Unit) >= 4 ? 8 : 16;

// For a short inner step. Neighbouring lanes take neighbouring units, so one load serves all the
// units in a sector. Packing a thread's own neighbours would request the sector for each.
template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads, kMinBlocks<Index>)
    copy_strided(Run run, ViewArgument<Index> argument, const AxisArgument<Index>* more_axes,
                 const Unit* from, Unit* to) {
  constexpr int kUnits = kStridedUnits<Unit>;
  constexpr Index kWarpShare = kUnits * kWarpSize, kTile = kUnits * kThreads;
  const auto view = resolve(run, argument, more_axes, from);
  for (Index share = blockIdx.x * kTile + threadIdx.x / kWarpSize * kWarpShare; share < view.total;
       share += gridDim.x * kTile) {
    const Index row = view.row_of(share), column = share - row * view.length();
    const Index first = share + lane_id();
    Unit* const mine = to + first;
    Unit units[kUnits] = {};

    // A share that lies in one row is located once.
    if (column + kWarpShare <= view.length()) {
      const auto line = view.line(row);
#pragma unroll
      for (int i = 0; i < kUnits; ++i) units[i] = line(column + lane_id() + i * kWarpSize);
#pragma unroll
      for (int i = 0; i < kUnits; ++i) mine[i * kWarpSize] = units[i];
      continue;
    }

    // Otherwise each unit is.
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const Index at = first + i * kWarpSize, own_row = view.row_of(at);
      if (at < view.total) units[i] = view.line(own_row)(at - own_row * view.length());
    }
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      if (first + i * kWarpSize < view.total) mine[i * kWarpSize] = units[i];
  }
}

template <typename Unit>
__device__ __forceinline__ uint4 reverse_units(uint4 v) {
  if constexpr (sizeof(Unit) == 8) return {v.z, v.w, v.x, v.y};
  if constexpr (sizeof(Unit) == 4) return {v.w, v.z, v.y, v.x};
  constexpr unsigned kOrder = sizeof(Unit) == 1 ? 0x0123 : 0x1032;
  return {__byte_perm(v.w, 0, kOrder), __byte_perm(v.z, 0, kOrder), __byte_perm(v.y, 0, kOrder),
          __byte_perm(v.x, 0, kOrder)};
}

__device__ __forceinline__ uint4 shuffle(uint4 v, int lane) {
  return {__shfl_sync(kAllLanes, v.x, lane), __shfl_sync(kAllLanes, v.y, lane),
          __shfl_sync(kAllLanes, v.z, lane), __shfl_sync(kAllLanes, v.w, lane)};
}

// The aligned source vectors under one vector of the result.
struct Window {
  uint4 low{};
  uint4 high{};
  unsigned shift = 0;      // In units.
  bool is_loaded = false;  // Otherwise the vector spans two rows, or touches the source's ends.
  bool borrows = false;    // Whether `high` is the neighbouring lane's `low`.
};

// A view's source as aligned vectors, numbered from the one that holds its `from`.
template <typename Unit, typename Index>
class AlignedSource {
 public:
  __device__ explicit AlignedSource(const View<Unit, Index>& view)
      : skipped_(reinterpret_cast<uintptr_t>(view.from) % kVectorBytes / sizeof(Unit)),
        vectors_(reinterpret_cast<const uint4*>(view.from - skipped_)) {
    Index lowest = view.offset + skipped_, highest = lowest;
#pragma unroll 1
    for (int axis = 0; axis < view.rank; ++axis) {
      const Axis<Index> along = view.axes[axis];
      const Index walk = (along.extent.divisor - 1) * along.stride;
      (static_cast<std::make_signed_t<Index>>(along.stride) < 0 ? lowest : highest) += walk;
    }
    first_start_ = (lowest + kUnits - 1) / kUnits * kUnits;
    const Index end = (highest + 1) / kUnits * kUnits;
    starts_ = end > first_start_ ? end - first_start_ - kUnits + 1 : 0;
  }

  // For the result's vector that starts at `first`. Every lane calls this.
  __device__ Window load(const View<Unit, Index>& view, Index first, int neighbour) const {
    const Index row = view.row_of(first), column = first - row * view.length();
    const Index lowest = view.inner.stride == 1 ? column : Index(0) - column - (kUnits - 1);
    const Index unit = view.line(row).start + lowest + skipped_, vector = unit / kUnits;
    Window window;
    window.shift = unit % kUnits;
    window.is_loaded =
        first < view.total && column + kUnits <= view.length() && unit - first_start_ < starts_;
    window.borrows = __shfl_sync(kAllLanes, window.is_loaded ? vector : 0, neighbour) == vector + 1;
    if (window.is_loaded) window.low = __ldg(vectors_ + vector);
    if (window.is_loaded && window.shift != 0 && !window.borrows)
      window.high = __ldg(vectors_ + vector + 1);
    return window;
  }

 private:
  static constexpr Index kUnits = kUnitsPerVector<Unit>;

  Index skipped_;  // Units before `from`.
  const uint4* vectors_;

  // The units at which a window may start, so that its vectors lie wholly within the view's reach.
  Index first_start_;
  Index starts_;
};

constexpr int kShiftedVectors = 4;

// For an inner stride of 1 or -1. Each aligned source vector is loaded once, and its two parts
// go to neighbouring lanes.
template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads, kMinBlocks<Index>)
    copy_shifted(Run run, ViewArgument<Index> argument, const AxisArgument<Index>* more_axes,
                 const Unit* from, Unit* to) {
  constexpr Index kStep = kThreads * kUnitsPerVector<Unit>;
  constexpr Index kTile = kStep * kShiftedVectors;
  const auto view = resolve(run, argument, more_axes, from);
  const bool forward = view.inner.stride == 1;
  const int neighbour = (threadIdx.x + (forward ? 1 : kWarpSize - 1)) % kWarpSize;
  const AlignedSource source(view);

  for (Index tile = blockIdx.x * kTile; tile < view.total; tile += gridDim.x * kTile) {
    const Index mine = tile + threadIdx.x * kUnitsPerVector<Unit>;
    // Load the aligned vectors under each of the result's.
    Window windows[kShiftedVectors];
#pragma unroll
    for (int i = 0; i < kShiftedVectors; ++i)
      windows[i] = source.load(view, mine + i * kStep, neighbour);

    // Shift them into place, or else read the vector unit by unit.
#pragma unroll
    for (int i = 0; i < kShiftedVectors; ++i) {
      const Window& window = windows[i];
      const Index first = mine + i * kStep;
      const uint4 borrowed = shuffle(window.low, neighbour);
      if (window.is_loaded) {
        const uint4 bytes = funnel_shift(window.low, window.borrows ? borrowed : window.high,
                                         window.shift * sizeof(Unit));
        *reinterpret_cast<uint4*>(to + first) = forward ? bytes : reverse_units<Unit>(bytes);
      } else if (first < view.total) {
        write_vector(read_vector(view, first, view.total), to, first, view.total);
      }
    }
  }
}

template <typename Unit>
constexpr int kTileSide = sizeof(Unit) <= 4 ? 64 : 32;

// The result is [outer, rows, middle, columns], where `row_axis` has stride 1 in the source. Lanes
// read a tile along its rows axis and write it along its columns.
template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads)
    copy_transposed(Run run, ViewArgument<Index> argument, const AxisArgument<Index>* more_axes,
                    const Unit* from, Unit* to, int row_axis) {
  constexpr int kSide = kTileSide<Unit>;
  constexpr int kLines = kThreads / kSide;
  // An odd pitch, in banks, keeps the lanes that read across it in different banks.
  constexpr int kPitch = kSide + (sizeof(Unit) < 4 ? 4 / sizeof(Unit) : 1);
  __shared__ Unit tile[kSide][kPitch];

  const auto view = resolve(run, argument, more_axes, from);
  const Index rows = view.axes[row_axis].extent.divisor;
  const Index columns = view.length();
  Index middle = 1;
#pragma unroll 1
  for (int axis = row_axis + 1; axis < view.rank - 1; ++axis)
    middle *= view.axes[axis].extent.divisor;
  const Index row_tiles = (rows + kSide - 1) / kSide;
  const Index column_tiles = (columns + kSide - 1) / kSide;
  const Index tiles = view.total / (rows * columns) * row_tiles * column_tiles;
  const int across = threadIdx.x % kSide;
  const int down = threadIdx.x / kSide;

  for (Index number = blockIdx.x; number < tiles; number += gridDim.x) {
    // Locate the tile.
    const Index column = number % column_tiles * kSide;
    const Index row = number / column_tiles % row_tiles * kSide;
    const Index matrix = number / column_tiles / row_tiles;
    const Index first_line = (matrix / middle * rows + row) * middle + matrix % middle;
    auto line = view.line(first_line);
    line.start += across;

    // Read it along the source's contiguous axis.
    Unit units[kSide / kLines] = {};
#pragma unroll
    for (int i = 0; i < kSide / kLines; ++i)
      if (row + across < rows && column + down + i * kLines < columns)
        units[i] = line(column + down + i * kLines);
#pragma unroll
    for (int i = 0; i < kSide / kLines; ++i) tile[down + i * kLines][across] = units[i];
    __syncthreads();

    // Write it along the result's.
#pragma unroll
    for (int i = down; i < down + kSide; i += kLines)
      if (row + i < rows && column + across < columns)
        to[Index((first_line + i * middle) * columns + column + across)] = tile[across][i];
    __syncthreads();
  }
}

// A merged view in the widest units that every address and row length is a multiple of.
struct UnitView {
  StridedView view;
  int64_t unit_bytes;
};

UnitView in_widest_units(StridedView bytes, int alignment) {
  if (!provably_equal(bytes.strides.back(), 1)) return {bytes, 1};
  int64_t unit = power_of_two_factor(bytes.offset, alignment);
  unit = power_of_two_factor(bytes.extents.back(), unit);
  const auto outer_strides = std::span(bytes.strides).first(bytes.rank() - 1);
  for (const Dim& stride : outer_strides) unit = power_of_two_factor(stride, unit);
  for (Dim& stride : outer_strides) stride = stride / unit;
  bytes.extents.back() = bytes.extents.back() / unit;
  bytes.offset = bytes.offset / unit;
  return {merged(bytes), unit};
}

// A bound on positions in the source and in the result.
int64_t span_of(const StridedView& view) {
  int64_t reach = view.offset.capacity();
  for (int axis = 0; axis < view.rank(); ++axis) {
    const Dim& stride = view.strides[axis];
    reach += (view.extents[axis].capacity() - 1) * std::max(stride.high, -stride.low);
  }
  return std::max(reach + 1, capacity(view.extents));
}

bool has_shifted_rows(const UnitView& plan, const Recorder& recorder) {
  const Dim& stride = plan.view.strides.back();
  return plan.unit_bytes < kVectorBytes && stride.is_known() && std::abs(stride.value()) == 1 &&
         plan.view.extents.back().capacity() * plan.unit_bytes >=
             recorder.tuning("slice_min_shifted_row_bytes");
}

// Narrow units are too many to locate one by one, so they need rows that mostly hold a warp's
// share.
template <typename Unit>
bool has_short_step(const StridedView& view, const Recorder& recorder) {
  constexpr int64_t kLeastNarrowRow = 4 * kStridedUnits<Unit> * kWarpSize;
  const Dim& stride = view.strides.back();
  return stride.is_known() && stride.value() != 0 &&
         std::abs(stride.value()) <=
             recorder.tuning("slice_max_strided_step_bytes") / int64_t{sizeof(Unit)} &&
         (sizeof(Unit) >= 4 || view.extents.back().capacity() >= kLeastNarrowRow);
}

// The outer axis along which the source is contiguous, if tiles are worth it; otherwise -1.
int axis_to_transpose(const StridedView& view, const Recorder& recorder) {
  const int64_t least = recorder.tuning("transpose_min_tiled_extent");
  const Dim& stride = view.strides.back();
  if (view.extents.back().capacity() < least || (stride.low >= -1 && stride.high <= 1)) return -1;
  for (int axis = 0; axis < view.rank() - 1; ++axis)
    if (provably_equal(view.strides[axis], 1) && view.extents[axis].capacity() >= least)
      return axis;
  return -1;
}

template <typename Unit, typename Index>
void launch_units(const UnitView& plan, DeviceRef x, DeviceRef y, Recorder& recorder) {
  const StridedView& view = plan.view;
  ViewArgument<Index> argument{view.offset, view.rank()};
  std::vector<AxisArgument<Index>> more(std::max(view.rank() - kArgumentAxes, 0));
  for (int axis = 0; axis < view.rank(); ++axis) {
    auto& entry = axis < kArgumentAxes ? argument.axes[axis] : more[axis - kArgumentAxes];
    entry.extent = view.extents[axis];
    entry.stride = view.strides[axis];
    entry.known_extent = Divisor<Index>(entry.extent.capacity());
  }
  const DeviceRef more_axes =
      more.empty() ? DeviceRef{} : recorder.constant(more.data(), std::span(more).size_bytes());
  const int64_t units = capacity(view.extents);

  if constexpr (sizeof(Unit) < kVectorBytes) {
    if (has_shifted_rows(plan, recorder)) {
      const int64_t tiles = ceil_div(units, kThreads * kUnitsPerVector<Unit> * kShiftedVectors);
      return recorder.launch("slice_shifted_rows", copy_shifted<Unit, Index>,
                             grid_of_tiles(tiles, recorder), recorder.run(), argument, more_axes, x,
                             y);
    }
  }
  if (const int axis = axis_to_transpose(view, recorder); axis >= 0) {
    const int64_t rows = view.extents[axis].capacity();
    const int64_t columns = view.extents.back().capacity();
    const int64_t tiles = units / (rows * columns) * ceil_div(rows, kTileSide<Unit>) *
                          ceil_div(columns, kTileSide<Unit>);
    return recorder.launch("transpose_tiles", copy_transposed<Unit, Index>,
                           grid_of_tiles(tiles, recorder), recorder.run(), argument, more_axes, x,
                           y, axis);
  }
  if constexpr (sizeof(Unit) < kVectorBytes) {
    if (has_short_step<Unit>(view, recorder))
      return recorder.launch(
          "slice_strided", copy_strided<Unit, Index>,
          grid_of_tiles(ceil_div(units, kThreads * kStridedUnits<Unit>), recorder), recorder.run(),
          argument, more_axes, x, y);
  }
  recorder.launch(sizeof(Unit) == kVectorBytes ? "slice_vectors" : "slice_packed",
                  copy_packed<Unit, Index>, grid_of_units<Unit>(units, recorder), recorder.run(),
                  argument, more_axes, x, y);
}

}  // namespace
}  // namespace winnow::layout

void winnow::launch_strided_copy(const StridedView& view, int element_bytes, DeviceRef x,
                                 DeviceRef y, Recorder& recorder) {
  using namespace layout;
  if (capacity(view.extents) == 0) return;
  const UnitView plan = in_widest_units(in_bytes(view, element_bytes), x.alignment());
  // Only axes that are 0 or 1 by a count can be so many, and once known they merge away.
  if (plan.view.rank() > kMaxAxes) throw SizeOnDevice{};
  dispatch_unit<uint4>(plan.unit_bytes, [&]<typename Unit>() {
    if (recorder.fits_32_bits(span_of(plan.view)))
      return launch_units<Unit, uint32_t>(plan, x, y, recorder);
    launch_units<Unit, uint64_t>(plan, x, y, recorder);
  });
}
