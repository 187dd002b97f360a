#include "cuda_kernels/layout/layout.h"
#include "cuda_kernels/primitives/packed_rows.cuh"

namespace winnow::layout {
namespace {

template <typename Size>
struct PadAxis {
  Size extent;
  Size before;
  Size kept;
  Size stride;
};

struct PadArgument {
  PadMode mode;
  int32_t rank;
  Dim offset;
  PadAxis<Dim> axes[kMaxPadAxes];
};

// Out of line: only margins need it, and it holds a 64-bit division.
__device__ __noinline__ int64_t margin_source(PadMode mode, int64_t position, int64_t length) {
  return pad_source(mode, position, length);
}

__device__ __forceinline__ int64_t source_of(PadMode mode, int64_t position, int64_t length) {
  if (in_range(position, length)) return position;
  return mode == PadMode::kConstant ? -1 : margin_source(mode, position, length);
}

template <typename Unit>
struct PadRows : WideRows<Unit> {
  const PadAxis<int64_t>* axes;  // In shared memory.
  int rank;
  PadMode mode;
  const Unit* from;
  Unit constant;

  struct Line {
    const Unit* from;
    int64_t before;
    int64_t kept;  // 0 for a row of constants.
    PadMode mode;
    Unit constant;

    __device__ Unit operator()(int64_t column) const {
      const int64_t source = source_of(mode, column - before, kept);
      Unit unit = constant;
      if (source >= 0) unit = from[source];
      return unit;
    }
  };

  __device__ Line line(int64_t row) const {
    Line line{from, axes[rank - 1].before, axes[rank - 1].kept, mode, constant};
#pragma unroll 1
    for (int axis = rank - 2; axis >= 0; --axis) {
      const PadAxis<int64_t> along = axes[axis];
      const int64_t outer = axis > 0 ? row / along.extent : 0;
      const int64_t source = source_of(mode, row - outer * along.extent - along.before, along.kept);
      if (source < 0) line.kept = 0;
      line.from += source * along.stride;
      row = outer;
    }
    return line;
  }
};

template <typename Unit>
__global__ void __launch_bounds__(kThreads)
    pad(Run run, PadArgument plan, const Unit* __restrict__ from, const Unit* constant,
        Unit* __restrict__ to) {
  // Evaluate the sizes, an axis for each thread.
  __shared__ PadAxis<int64_t> axes[kMaxPadAxes];
  if (threadIdx.x < plan.rank) {
    const PadAxis<Dim> axis = plan.axes[threadIdx.x];
    axes[threadIdx.x] = {run.size(axis.extent), run.size(axis.before), run.size(axis.kept),
                         run.size(axis.stride)};
  }
  __syncthreads();

  // Write the result, each unit from its source or else the constant.
  int64_t total = 1;
#pragma unroll 1
  for (int axis = 0; axis < plan.rank; ++axis) total *= axes[axis].extent;
  const PadRows<Unit> rows{{axes[plan.rank - 1].extent},
                           axes,
                           plan.rank,
                           plan.mode,
                           from + run.size(plan.offset),
                           constant != nullptr ? *constant : Unit{}};
  write_rows(rows, total, to);
}

}  // namespace
}  // namespace winnow::layout

void winnow::launch_pad(const PadPlan& plan, int element_bytes, DeviceRef x, DeviceRef constant,
                        DeviceRef y, Recorder& recorder) {
  using namespace layout;
  PadArgument argument{plan.mode, plan.kept.rank(), plan.kept.offset};
  for (int axis = 0; axis < argument.rank; ++axis)
    argument.axes[axis] = {plan.extents[axis], plan.before[axis], plan.kept.extents[axis],
                           plan.kept.strides[axis]};
  dispatch_unit(element_bytes, [&]<typename Unit>() {
    recorder.launch("pad", pad<Unit>, grid_of_units<Unit>(capacity(plan.extents), recorder),
                    recorder.run(), argument, x, constant, y);
  });
}
