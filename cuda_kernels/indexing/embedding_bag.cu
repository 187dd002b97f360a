#include <algorithm>

#include "core/dispatch.h"
#include "cuda_kernels/indexing/embedding_bag.h"

namespace winnow {
namespace {

constexpr int kThreads = 256;
constexpr int kRowsInFlight = 4;  // Loads that a thread issues before it waits for one.

template <typename T, int kWidth>
struct alignas(sizeof(T) * kWidth) Piece {
  T at[kWidth];
};

// Neighbouring threads take neighbouring pieces of one output row, so they read a table's row
// together. With several `shares`, that many groups of threads each take every so many of a bag's
// ids, and the first group merges their results in order.
template <typename T, typename Reducer, int kWidth>
__global__ __launch_bounds__(kThreads) void reduce_bags(
    Run run, EmbeddingBagPlan plan, int shares, const Piece<T, kWidth>* __restrict__ table,
    const void* __restrict__ ids, const T* __restrict__ weights, const int64_t* __restrict__ starts,
    const int64_t* __restrict__ ends, Piece<T, kWidth>* __restrict__ y) {
  using State = typename Reducer::State;
  // Naming the few kinds that occur compiles the others away. ExtremeReducer takes both as kMax.
  const Reducer reducer{plan.kind == ReduceKind::kMean ? ReduceKind::kMean : ReduceKind::kSum};
  const int group_threads = kThreads / shares;
  const int share = threadIdx.x / group_threads;
  const int64_t pieces = plan.row_length / kWidth;
  const int64_t item = int64_t{blockIdx.x} * group_threads + threadIdx.x % group_threads;
  const int64_t output = item / pieces;
  const int64_t bag = output / plan.lists;
  const int64_t bags = run.size(plan.bags);
  const BagRange range =
      bag < bags ? bag_range(starts, ends, bag, bags, run.size(plan.ids)) : BagRange{};
  const int64_t list = output - bag * plan.lists;
  table += item - output * pieces;

  State states[kWidth];
  for (State& state : states) state = reducer.identity();
  for (int64_t first = range.begin + share; first < range.end; first += kRowsInFlight * shares) {
    // Load a few ids, then their rows, and then reduce those.
    int64_t rows[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const int64_t at = first + i * shares;
      const int64_t position = at * plan.lists + list;
      rows[i] = at >= range.end                 ? 0
                : plan.id_type == DType::kInt64 ? static_cast<const int64_t*>(ids)[position]
                                                : static_cast<const int32_t*>(ids)[position];
    }
    Piece<T, kWidth> loaded[kRowsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const int64_t at = first + i * shares;
      rows[i] = at < range.end ? run.checked_index(rows[i], plan.rows, at * plan.lists + list) : -1;
      if (rows[i] >= 0) loaded[i] = table[rows[i] * pieces];
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      if (rows[i] < 0) continue;
      const Wide<T> weight = weights == nullptr ? Wide<T>(1) : Wide<T>(weights[first + i * shares]);
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        const T value = weights == nullptr ? loaded[i].at[j] : T(loaded[i].at[j] * weight);
        states[j] = reducer.merge(states[j], reducer.lift(value, 0));
      }
    }
  }

  // Merge the shares, in order.
  if (shares > 1) {
    __shared__ State partials[kWidth][kThreads];
    for (int j = 0; j < kWidth; ++j) partials[j][threadIdx.x] = states[j];
    __syncthreads();
    if (share > 0) return;
    for (int other = threadIdx.x + group_threads; other < kThreads; other += group_threads)
      for (int j = 0; j < kWidth; ++j) states[j] = reducer.merge(states[j], partials[j][other]);
  }
  if (bag >= bags) return;
  Piece<T, kWidth> result;
  for (int j = 0; j < kWidth; ++j)
    result.at[j] = reducer.finish(states[j], range.end - range.begin);
  y[item] = result;
}

// Bags are shared out only while the GPU has idle threads, and each share still gets a few ids.
int count_shares(const EmbeddingBagPlan& plan, int64_t items, const Recorder& recorder) {
  constexpr int kMostShares = 32;
  const int64_t mean_length = plan.ids.capacity() / plan.bags.capacity();
  int shares = 1;
  while (shares < kMostShares && items * shares < recorder.tuning("reduce_busy_threads") &&
         mean_length >= 2 * shares * kRowsInFlight)
    shares *= 2;
  return shares;
}

template <typename T, int kWidth>
void launch_in_pieces(const EmbeddingBagPlan& plan, const EmbeddingBagBuffers& buffers,
                      Recorder& recorder) {
  const int64_t items = plan.bags.capacity() * plan.lists * (plan.row_length / kWidth);
  if (items == 0) return;
  const int shares = count_shares(plan, items, recorder);
  recorder.launch(shares > 1 ? "embedding_bag_shared" : "embedding_bag",
                  plan.kind == ReduceKind::kMax ? reduce_bags<T, ExtremeReducer<T>, kWidth>
                                                : reduce_bags<T, SumReducer<T>, kWidth>,
                  {ceil_div(items, kThreads / shares), kThreads}, recorder.run(), plan, shares,
                  buffers.table, buffers.ids, buffers.weights, buffers.starts, buffers.ends,
                  buffers.y);
}

}  // namespace

void launch_embedding_bag(const EmbeddingBagPlan& plan, const EmbeddingBagBuffers& buffers,
                          Recorder& recorder) {
  dispatch(FloatTypes{}, plan.type, [&]<typename T>() {
    constexpr int kWidth = kVectorBytes / sizeof(T);
    if (plan.row_length % kWidth == 0 &&
        std::min(buffers.table.alignment(), buffers.y.alignment()) == kVectorBytes) {
      launch_in_pieces<T, kWidth>(plan, buffers, recorder);
    } else {
      launch_in_pieces<T, 1>(plan, buffers, recorder);
    }
  });
}

}  // namespace winnow
