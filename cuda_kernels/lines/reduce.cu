#include "cuda_kernels/lines/reduce.h"

#include "core/reduce_dispatch.h"
#include "cuda_kernels/lines/line_task.cuh"
#include "cuda_kernels/lines/lines.cuh"
#include "cuda_kernels/primitives/arrival_counter.cuh"

namespace winnow {
namespace {

// `segment_states` and `arrivals` are only for lines that are split over blocks.
template <typename T, typename Reducer>
__global__ void __launch_bounds__(LineLayout::kUsualBlockThreads,
                                  sizeof(typename Reducer::State) > 8 ? 3 : 4)
    reduce_lines(Reducer reducer, AxisSplit lines, LineLayout layout, const T* __restrict__ x,
                 typename Reducer::Result* y, typename Reducer::State* segment_states,
                 ArrivalCounter* arrivals, Run run) {
  for_each_line_task(lines, layout, run, [&](const LineTask& task) {
    const PlacedLine& line = task.line;
    // Reduce this block's segment.
    auto state = fold_line(line.group, reducer, task.begin, task.end, line.of(x));

    // The last block to arrive merges the segments, in a fixed order.
    if (layout.segments > 1) {
      auto* states = segment_states + line.index * layout.segments;
      if (line.leads()) states[task.segment] = state;
      if (!arrivals[task.bundle].block_is_last(layout.segments)) return;
      state = merge_segments(line.group, reducer, states, layout.segments);
    }
    if (!line.leads()) return;
    y[line.index] = reducer.finish(state, line.length);
    if constexpr (std::is_same_v<Reducer, PositionReducer<T>>) {
      constexpr Fault kFault = kNothingToPick;
      if (line.length == 0) run.fail(kFault.kind, kFault.position, kFault.value, kFault.bound);
    }
  });
}

const char* regime_name(const LineLayout& layout) {
  if (layout.segments > 1) return "reduce_segments";
  return layout.stride == 1 ? "reduce_rows" : "reduce_columns";
}

}  // namespace

LineLayout reduce_layout(const ReducePlan& plan, const Recorder& recorder) {
  return split_long_lines(layout_lines(plan.lines, kLineBatch, LineLayout::kUsualBlockThreads),
                          plan.lines, recorder);
}

void launch_reduce(const ReducePlan& plan, DeviceRef x, DeviceRef y, Recorder& recorder) {
  const LineLayout layout = reduce_layout(plan, recorder);
  dispatch_reducer</*kInDouble=*/false>(plan, [&]<typename T, typename Reducer>(Reducer reducer) {
    DeviceRef states, arrivals;
    if (layout.segments > 1) {
      states = recorder.scratch(line_capacity(plan.lines) * layout.segments *
                                sizeof(typename Reducer::State));
      arrivals =
          recorder.zeroed_scratch(bundle_capacity(plan.lines, layout) * sizeof(ArrivalCounter));
    }
    recorder.launch(regime_name(layout), reduce_lines<T, Reducer>, line_grid(plan.lines, layout),
                    reducer, plan.lines, layout, x, y, states, arrivals, recorder.run());
  });
}

}  // namespace winnow
