// What a group of threads does to one line, whose element j is `load(j)`. Winnow's own kernels and
// the generated, fused ones both call these, so they give the same bits. NVRTC compiles this too.
//
// Every thread of the block must make the call, with the same length. `load` and `store` see only
// positions in [0, length), and an idle group calls neither.
#pragma once

#include "cuda_kernels/lines/scan_row.cuh"
#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow {

// How many loads a thread issues before it uses any.
inline constexpr int kLineBatch = 8;

// The `load` of a line in memory.
template <typename T>
struct StridedLoad {
  const T* first;
  int64_t stride;

  __device__ T operator()(int64_t j) const { return first[j * stride]; }
};

// Loads the positions `first`, `first + step` and so on that are less than `left` past `first`.
template <typename Load, typename T>
__device__ void load_batch(const Load& load, int64_t first, int step, int left, T* values) {
#pragma unroll
  for (int i = 0; i < kLineBatch; ++i)
    if (i * step < left) values[i] = load(first + i * step);
}

// The same without a 64-bit product for each address, which would cost more than the reduction.
template <typename T>
__device__ void load_batch(const StridedLoad<T>& load, int64_t first, int step, int left,
                           T* values) {
  const T* at = load.first + first * load.stride;
#pragma unroll
  for (int i = 0; i < kLineBatch; ++i, at += step * load.stride)
    if (i * step < left) values[i] = *at;
}

// Calls `visit(j, load(j))`, in order, for this thread's share of [begin, end).
template <typename Load, typename Visit>
__device__ void visit_share(const LineGroup& group, int64_t begin, int64_t end, const Load& load,
                            const Visit& visit) {
  if (group.idle) return;
  const int step = group.threads;
  const int batch_length = kLineBatch * step;
#pragma unroll 1
  for (int64_t first = begin + group.rank(); first < end; first += batch_length) {
    const int left = ::min(end - first, int64_t(batch_length));
    decltype(load(first)) values[kLineBatch] = {};
    load_batch(load, first, step, left, values);
#pragma unroll
    for (int i = 0; i < kLineBatch; ++i)
      if (i * step < left) visit(first + i * step, values[i]);
  }
}

// Gives every member the merged state of the elements in [begin, end).
template <typename Reducer, typename Load>
__device__ typename Reducer::State fold_line(const LineGroup& group, const Reducer& reducer,
                                             int64_t begin, int64_t end, const Load& load) {
  using State = typename Reducer::State;
  using Element = decltype(load(begin));
  State state = reducer.identity();
  visit_share(group, begin, end, load,
              [&](int64_t j, Element x) { state = reducer.merge(state, reducer.lift(x, j)); });
  return group.all_reduce(state, [&](State a, State b) { return reducer.merge(a, b); });
}

// A Reduce op, ArgMax or ArgMin, by a reducer of core/reducers.h. Every member gets the result.
// Each element is loaded once.
template <typename Reducer, typename Load>
__device__ typename Reducer::Result reduce_line(const LineGroup& group, const Reducer& reducer,
                                                int64_t length, const Load& load) {
  return reducer.finish(fold_line(group, reducer, 0, length, load), length);
}

// A line for several passes. Each thread keeps its first batch in registers, and loads any more
// again in every pass. `kFits` says that there are none, which leaves far less code to compile.
template <typename Real, typename Load, bool kFits = false>
struct HeldLine {
  LineGroup group;
  int64_t length;
  Load load;
  Real held[kLineBatch];

  // Calls `visit(j, value)` for this thread's share.
  template <typename Visit>
  __device__ void for_each(const Visit& visit) const {
    for_each_held([&](int i, int j) { visit(j, held[i]); });
    if constexpr (!kFits) visit_share(group, kLineBatch * group.threads, length, load, visit);
  }

  template <typename Merge>
  __device__ Real fold(Real start, const Merge& merge) const {
    for_each([&](int64_t /*j*/, Real value) { start = merge(start, value); });
    return group.all_reduce(start, merge);
  }

  __device__ Real sum() const {
    return fold(0, [](Real a, Real b) { return a + b; });
  }

  // The line of `change(value)`.
  template <typename Change>
  __device__ auto map(const Change& change) const {
    const auto changed = [load = load, change](int64_t j) -> Real { return change(load(j)); };
    HeldLine<Real, decltype(changed), kFits> result{group, length, changed, {}};
    for_each_held([&](int i, int /*j*/) { result.held[i] = change(held[i]); });
    return result;
  }

  __device__ int held_length() const {
    return group.idle ? 0 : ::min(length, int64_t(kLineBatch) * group.threads);
  }

  template <typename Visit>
  __device__ void for_each_held(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kLineBatch; ++i)
      if (const int j = group.rank() + i * group.threads; j < held_length()) visit(i, j);
  }
};

template <typename T, bool kFits = false, typename Load>
__device__ auto hold_line(const LineGroup& group, int64_t length, const Load& load) {
  HeldLine<Wide<T>, Load, kFits> line{group, length, load, {}};
  T loaded[kLineBatch] = {};
  load_batch(load, group.rank(), group.threads, line.held_length() - group.rank(), loaded);
#pragma unroll
  for (int i = 0; i < kLineBatch; ++i) line.held[i] = loaded[i];
  return line;
}

// Softmax or LogSoftmax. `load` gives a `T`, and `store(j, y)` takes one. Each element is loaded
// once if the line has at most kLineBatch for each thread, and otherwise up to three times. The
// caller may promise that no thread has more than `kMostPerThread`.
template <typename T, int kMostPerThread = 0x7fffffff, typename Load, typename Store>
__device__ void softmax_line(const LineGroup& group, bool logarithm, int64_t length,
                             const Load& load, const Store& store) {
  using Real = Wide<T>;
  const auto line = hold_line<T, kMostPerThread <= kLineBatch>(group, length, load);
  const Real top = line.fold(reducing::lowest<Real>(), [](Real a, Real b) { return fmax(a, b); });
  const auto shifted = line.map([top](Real x) { return x - top; });
  const auto weights = shifted.map([](Real x) { return exp(x); });
  const Real sum = weights.sum();
  if (logarithm) {
    const Real log_sum = log(sum);
    shifted.for_each([&](int64_t j, Real x) { store(j, T(x - log_sum)); });
  } else {
    const Real reciprocal = 1 / sum;
    weights.for_each([&](int64_t j, Real weight) { store(j, T(weight * reciprocal)); });
  }
}

// CumSum of a row, by a group of stride 1. `load` gives a `T`, and `store(j, y)` takes one. Each
// element is loaded once.
template <typename T, typename Load, typename Store>
__device__ void cumsum_line(const LineGroup& group, bool exclusive, bool reverse, int64_t length,
                            const Load& load, const Store& store) {
  const ScannedRow row{group, length, exclusive, reverse};
  scan_row<T>(row, PacksByElement<T, Load, Store>{row, load, store});
}

}  // namespace winnow
