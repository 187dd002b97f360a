// A kernel's side of cuda_kernels/lines/line_layout.h.
#pragma once

#include "cuda_kernels/lines/line_layout.h"
#include "cuda_kernels/lines/lines.cuh"

namespace winnow {

// The line of this thread's group.
struct PlacedLine {
  LineGroup group;
  int64_t index;  // Row-major in [outer, inner].
  int64_t first;
  int64_t stride;
  int64_t length;

  __device__ int64_t offset(int64_t j) const { return first + j * stride; }
  __device__ bool leads() const { return !group.idle && group.rank() == 0; }

  template <typename T>
  __device__ StridedLoad<T> of(const T* tensor) const {
    return {tensor + first, stride};
  }
};

// The lines of a tensor, by its actual size.
class ActualLines {
 public:
  __device__ ActualLines(const AxisSplit& lines, const LineLayout& layout, const Run& run)
      : group_{layout.threads, layout.stride},
        length_(run.size(lines.length)),
        inner_(run.size(lines.inner)),
        count_(run.size(lines.outer) * inner_) {}

  __device__ int64_t length() const { return length_; }
  __device__ bool has_bundle(int64_t bundle) const { return bundle * group_.per_block() < count_; }

  __device__ PlacedLine line_in(int64_t bundle) const {
    const int64_t index = bundle * group_.per_block() + group_.index();
    const int64_t outer = inner_ == 1 ? index : index / inner_;
    return {{group_.threads, group_.stride, index >= count_},
            index,
            index + outer * (length_ - 1) * inner_,
            inner_,
            length_};
  }

 private:
  LineGroup group_;
  int64_t length_;
  int64_t inner_;
  int64_t count_;
};

// A block's turn at one segment of a bundle of lines.
struct LineTask {
  PlacedLine line;
  int64_t bundle;
  int64_t segment;
  int64_t begin;
  int64_t end;
};

// Calls `work(task)` for each of the block's tasks, with all its threads.
template <typename Work>
__device__ void for_each_line_task(const AxisSplit& lines, const LineLayout& layout, const Run& run,
                                   const Work& work) {
  const ActualLines actual(lines, layout, run);
  const int64_t length = actual.length();
  for (int64_t turn = blockIdx.x;; turn += gridDim.x) {
    LineTask task{.bundle = turn, .segment = 0, .begin = 0, .end = length};
    if (layout.segments > 1) {
      // Whole warps' worth, so that a segment is as well aligned as its line.
      const int64_t share = round_up(ceil_div(length, layout.segments), kWarpSize);
      task.bundle = turn / layout.segments;
      task.segment = turn - task.bundle * layout.segments;
      task.begin = task.segment * share;
      task.end = ::min(task.begin + share, length);
    }
    if (!actual.has_bundle(task.bundle)) return;
    task.line = actual.line_in(task.bundle);
    work(task);
  }
}

// Gives every member the merged states of a line's segments.
template <typename Reducer, typename State>
__device__ State merge_segments(const LineGroup& group, const Reducer& reducer, const State* states,
                                int64_t segments) {
  State state = reducer.identity();
#pragma unroll 4
  for (int64_t at = group.rank(); at < (group.idle ? 0 : segments); at += group.threads)
    state = reducer.merge(state, states[at]);
  return group.all_reduce(state, [&](State a, State b) { return reducer.merge(a, b); });
}

}  // namespace winnow
