#include <numeric>
#include <utility>

#include "cuda_kernels/layout/layout.h"
#include "cuda_kernels/primitives/line_group.cuh"
#include "cuda_kernels/primitives/packed_rows.cuh"

namespace winnow::layout {
namespace {

constexpr int kInputs = kConcatInputsPerLaunch;
static_assert(kInputs == kWarpSize, "one warp sums the inputs' widths");

struct ConcatArgument {
  Dim outer;
  Dim inner_bytes;
  Dim new_length;        // Known, and so left alone, unless the kernel sets the length.
  Dim lengths[kInputs];  // 0 past the last input.
};

// Input i fills columns [begins[i], begins[i + 1]) of each row. Both tables are in shared memory.
template <typename Unit>
struct ConcatRows : WideRows<Unit> {
  const void* const* inputs;
  const int64_t* begins;

  struct Line {
    const void* const* inputs;
    const int64_t* begins;
    int64_t row;
    const Unit* origin = nullptr;  // Where column 0 would be, in the current input.
    int64_t end = 0;

    __device__ Unit operator()(int64_t column) {
      if (column >= end) seek(column);
      return __ldg(origin + column);
    }

    __device__ void seek(int64_t column) {
      int input = 0;
#pragma unroll 1
      for (int step = kInputs / 2; step > 0; step /= 2)
        if (begins[input + step] <= column) input += step;
      const int64_t begin = begins[input];
      end = begins[input + 1];
      origin = static_cast<const Unit*>(inputs[input]) + (row * (end - begin) - begin);
    }
  };

  __device__ Line line(int64_t row) const { return {inputs, begins, row}; }
};

template <typename Unit, typename... Inputs>
__global__ void __launch_bounds__(kThreads)
    concat(Run run, ConcatArgument plan, Unit* to, const Inputs*... from) {
  __shared__ const void* inputs[kInputs];
  __shared__ int64_t begins[kInputs + 1];

  // One warp scans the inputs' lengths, while another thread lists their addresses.
  if (threadIdx.x < kInputs) {
    const int64_t length = run.size(Dim(plan.lengths[threadIdx.x]));
    const int64_t end = LineGroup{kInputs}.scan_lanes(length).before + length;
    begins[threadIdx.x + 1] = end * run.size(plan.inner_bytes) / sizeof(Unit);
    if (blockIdx.x == 0 && threadIdx.x == kInputs - 1) run.set_count(plan.new_length, end);
  } else if (threadIdx.x == kInputs) {
    begins[0] = 0;
    int input = 0;
    ((inputs[input++] = from), ...);
  }
  __syncthreads();

  // Write the result, each unit from the input that holds its column.
  const int64_t width = begins[kInputs];
  write_rows(ConcatRows<Unit>{{width}, inputs, begins}, run.size(plan.outer) * width, to);
}

// Makes one pointer parameter for each input.
template <std::size_t>
struct Input {
  using Pointee = void;
};

template <typename Unit, std::size_t... kInput>
void launch_units(const ConcatArgument& argument, std::span<const DeviceRef> inputs, DeviceRef y,
                  int64_t bytes, Recorder& recorder, std::index_sequence<kInput...>) {
  Grid grid = grid_of_units<Unit>(bytes / sizeof(Unit), recorder);
  // Even a result with no elements has a length.
  if (!argument.new_length.is_known()) grid.blocks = std::max<int64_t>(grid.blocks, 1);
  recorder.launch("concat", concat<Unit, typename Input<kInput>::Pointee...>, grid, recorder.run(),
                  argument, y, (kInput < inputs.size() ? inputs[kInput] : DeviceRef{})...);
}

int64_t result_bytes(const ConcatPlan& plan, int element_bytes) {
  return capacity({plan.outer, plan.length, plan.inner, element_bytes});
}

void launch_once(const ConcatPlan& plan, int element_bytes, std::span<const DeviceRef> inputs,
                 DeviceRef y, Recorder& recorder) {
  ConcatArgument argument{plan.outer, plan.inner * element_bytes,
                          plan.sets_length ? plan.length : Dim(0)};
  const int64_t inner_factor = power_of_two_factor(argument.inner_bytes, kVectorBytes);
  int64_t unit_bytes = kVectorBytes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    argument.lengths[i] = plan.lengths[i];
    unit_bytes = std::min({unit_bytes, int64_t{inputs[i].alignment()},
                           power_of_two_factor(plan.lengths[i], kVectorBytes) * inner_factor});
  }
  dispatch_unit<uint4>(unit_bytes, [&]<typename Unit>() {
    launch_units<Unit>(argument, inputs, y, result_bytes(plan, element_bytes), recorder,
                       std::make_index_sequence<kInputs>{});
  });
}

}  // namespace
}  // namespace winnow::layout

void winnow::launch_concat(const ConcatPlan& plan, int element_bytes,
                           std::span<const DeviceRef> inputs, DeviceRef y, Recorder& recorder) {
  using namespace layout;
  if (inputs.size() <= kInputs) return launch_once(plan, element_bytes, inputs, y, recorder);
  ConcatPlan of_groups = plan;
  of_groups.lengths.clear();
  std::vector<DeviceRef> groups;
  for (std::size_t first = 0; first < inputs.size(); first += kInputs) {
    const std::size_t count = std::min<std::size_t>(kInputs, inputs.size() - first);
    const Shape lengths(plan.lengths.begin() + first, plan.lengths.begin() + first + count);
    const ConcatPlan group{plan.outer, lengths, plan.inner,
                           std::accumulate(lengths.begin(), lengths.end(), Dim(0))};
    groups.push_back(recorder.scratch(result_bytes(group, element_bytes)));
    of_groups.lengths.push_back(group.length);
    launch_once(group, element_bytes, inputs.subspan(first, count), groups.back(), recorder);
  }
  launch_concat(of_groups, element_bytes, groups, y, recorder);
}
