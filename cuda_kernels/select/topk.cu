// Three regimes. Short rows stay in a warp's registers. Up to a k of 2,048, blocks stream a row
// past a running bound, in one launch. A larger k is sorted, in topk_sort.cu.
#include "cuda_kernels/select/topk.h"

#include <array>

#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/layout/layout.h"
#include "cuda_kernels/select/select_layout.h"
#include "cuda_kernels/select/topk_rows.cuh"
#include "cuda_kernels/select/topk_sort.cuh"

namespace winnow {
namespace {

template <typename Key>
__global__ void __launch_bounds__(kWarpRowThreads)
    topk_warp_rows(TopKProblem<Key> problem, int lanes, const void* x, void* values,
                   int64_t* indices, Run run) {
  topk_in_warps(problem, StoredRows<Key>{x}, lanes, {values, indices}, run);
}

template <typename Key>
__global__ void __launch_bounds__(kMaxSelectThreads, sizeof(Key) == sizeof(uint32_t) ? 2 : 1)
    topk_block_rows(TopKProblem<Key> problem, TopKLayout layout, const void* x,
                    EntryOf<Key>* finalists, ArrivalCounter* arrivals, void* values,
                    int64_t* indices, Run run) {
  topk_in_blocks(problem, StoredRows<Key>{x},
                 {layout.segments, layout.queue_capacity, finalists, arrivals}, {values, indices},
                 run);
}

template <typename Key>
void select_in_one_launch(const TopKPlan& plan, const TopKLayout& layout,
                          const TopKProblem<Key>& problem, const TopKBuffers& buffers,
                          Recorder& recorder) {
  // The scratch also serves a generated kernel, whose shorter tiles may give more segments.
  const int64_t segments = topk_layout(plan, {.computes_input = true}, recorder).segments;
  const int64_t split_rows = segments > 1 ? plan.outer.capacity() * plan.inner.capacity() : 0;
  const int64_t padded_k = round_up(plan.k.capacity(), kFinalistInterleave);
  const DeviceRef finalists =
      recorder.scratch(split_rows * segments * padded_k * sizeof(EntryOf<Key>));
  const DeviceRef arrivals = recorder.zeroed_scratch(split_rows * sizeof(ArrivalCounter));
  const auto record = [&] {
    if (layout.regime == TopKLayout::Regime::kWarps)
      return recorder.launch("topk_warp_rows", topk_warp_rows<Key>, layout.grid, problem,
                             layout.lanes, buffers.x, buffers.values, buffers.indices,
                             recorder.run());
    recorder.launch(layout.segments > 1 ? "topk_split_rows" : "topk_block_rows",
                    topk_block_rows<Key>, layout.grid, problem, layout, buffers.x, finalists,
                    arrivals, buffers.values, buffers.indices, recorder.run());
  };
  if (layout.transposes) return record();
  const DeviceRef tail = recorder.zeroed_scratch(sizeof(ArrivalCounter));
  recorder.fusable(
      {plan, plan.type, {buffers.x}, buffers.values, {buffers.indices, finalists, arrivals, tail}},
      record);
}

template <typename Key>
void launch(const TopKPlan& plan, TopKBuffers buffers, Recorder& recorder) {
  const TopKLayout layout = topk_layout(plan, {}, recorder);
  const TopKProblem<Key> problem{
      .outer = plan.outer,
      .length = plan.length,
      .inner = plan.inner,
      .k = plan.k,
      .requested = plan.requested,
      .format = entry_format<Key>(plan.type, plan.largest, plan.length.capacity()),
      .is_transposed = layout.transposes};
  if (layout.transposes) {
    const StridedView view =
        permuted(dense_view({plan.outer, plan.length, plan.inner}), std::array<int, 3>{0, 2, 1});
    buffers.x = copy_to_scratch(view, plan.type, buffers.x, recorder);
  }
  if (layout.regime == TopKLayout::Regime::kSort)
    return launch_topk_sort(plan, problem, buffers, recorder);
  select_in_one_launch(plan, layout, problem, buffers, recorder);
}

}  // namespace

void launch_topk(const TopKPlan& plan, DeviceRef x, DeviceRef values, DeviceRef indices,
                 Recorder& recorder) {
  const auto of_size =
      dtype_size(plan.type) == sizeof(uint64_t) ? launch<uint64_t> : launch<uint32_t>;
  of_size(plan, {x, values, indices}, recorder);
}

}  // namespace winnow
