// A few rows, as in a decoding step, split their keys over blocks and then merge, as in
// Flash-Decoding (Dao et al., 2023). More rows take two cuBLAS products around a softmax.
#include "cuda_kernels/nn/attention.h"

#include <algorithm>

#include "core/dispatch.h"
#include "cuda_kernels/nn/matmul.h"
#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow {
namespace {

constexpr int kChunkKeys = 64;  // One for each thread of a block.
constexpr int kTileRows = 8;
constexpr int kMaxSize = 256;
constexpr int kThreads = 128;

// What a chunk of keys adds to a row: this, and its values summed with the same weights.
struct ChunkSum {
  float top;  // The weights are exp(score - top).
  float sum;
};

__device__ float shift_for(float top) { return top == -INFINITY ? 0 : top; }

// Over a warp. Every thread of the block calls these.
__device__ float warp_top(float value) {
  return LineGroup{kLanes}.all_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}
__device__ float warp_sum(float value) { return LineGroup{kLanes}.sum(value); }

__device__ void check_length(Run run, const AttentionPlan& plan, const int64_t* lengths,
                             int64_t row) {
  if (lengths == nullptr || row % plan.rows_per_sample() != 0) return;
  const int64_t sample = row / plan.rows_per_sample();
  if (!in_range(lengths[sample], plan.keys + 1))
    run.fail(FaultKind::kValueOutOfRange, sample, lengths[sample], plan.keys);
}

// A block for each chunk of keys and each tile of the rows that share them.
template <typename T>
__global__ void __launch_bounds__(kChunkKeys)
    attend_chunks(AttentionPlan plan, const T* __restrict__ queries, const T* __restrict__ keys,
                  const T* __restrict__ values, const T* bias, const int32_t* mask,
                  const int64_t* starts, const int64_t* lengths, ChunkSum* __restrict__ sums,
                  float* __restrict__ partials) {
  constexpr int kPackLength = kVectorBytes / sizeof(T);
  struct alignas(kVectorBytes) Pack {
    T elements[kPackLength];
  };
  __shared__ ScoreRow<T> rules[kTileRows];
  __shared__ __align__(kVectorBytes) float tile[kTileRows][kMaxSize];
  __shared__ __align__(kVectorBytes) float weights[kTileRows][kChunkKeys];

  const int chunks = ceil_div(plan.keys, kChunkKeys), chunk = blockIdx.x % chunks;
  const int tiles = ceil_div(plan.rows_per_key_head(), kTileRows);
  const int64_t key_head = blockIdx.x / chunks / tiles;
  const int64_t skipped_rows = blockIdx.x / chunks % tiles * kTileRows;
  const int64_t first_row = key_head * plan.rows_per_key_head() + skipped_rows;
  const int rows = ::min(int64_t{kTileRows}, plan.rows_per_key_head() - skipped_rows);
  const int size = plan.size, thread = threadIdx.x;

  // Stage the queries, and find which of the chunk's keys any of them sees.
  if (thread < rows)
    rules[thread] = ScoreRow<T>::at(plan, {bias, mask, starts, lengths}, first_row + thread);
  for (int at = thread; at < rows * size; at += kChunkKeys)
    tile[at / size][at % size] = queries[first_row * size + at];
  __syncthreads();
  const int64_t chunk_start = int64_t{chunk} * kChunkKeys;
  int begin = kChunkKeys, end = 0;
  for (int row = 0; row < rows; ++row) {
    begin = ::min(int64_t{begin}, ::max(rules[row].begin - chunk_start, int64_t{0}));
    end = ::max(int64_t{end}, ::min(rules[row].end - chunk_start, int64_t{kChunkKeys}));
  }
  const int64_t first_key = key_head * plan.stored_keys + chunk_start;

  // Each thread scores one key against all the rows.
  float totals[kTileRows] = {};
  if (thread >= begin && thread < end) {
    const Pack* packs = reinterpret_cast<const Pack*>(keys + (first_key + thread) * size);
#pragma unroll 4
    for (int at = 0; at < size / kPackLength; ++at) {
      const Pack pack = packs[at];
#pragma unroll
      for (int row = 0; row < kTileRows; ++row) {
        if (row >= rows) continue;
#pragma unroll
        for (int i = 0; i < kPackLength; ++i)
          totals[row] = fmaf(tile[row][at * kPackLength + i], pack.elements[i], totals[row]);
      }
    }
  }
#pragma unroll
  for (int row = 0; row < kTileRows; ++row) weights[row][thread] = totals[row];
  __syncthreads();

  // Each warp turns every second row's scores into weights, two for each lane.
  for (int pair = 0; pair < rows; pair += 2) {
    const int row = pair + thread / kLanes;
    const auto score = [&](int at) {
      if (row >= rows || !rules[row].sees(chunk_start + at)) return -INFINITY;
      return rules[row].score(plan, chunk_start + at, weights[row][at] * plan.scale);
    };
    const float low = score(lane_id()), high = score(lane_id() + kLanes);
    const float top = warp_top(fmaxf(low, high));
    const float sum = warp_sum((weights[row][lane_id()] = expf(low - shift_for(top))) +
                               (weights[row][lane_id() + kLanes] = expf(high - shift_for(top))));
    if (row < rows && lane_id() == 0) sums[(first_row + row) * chunks + chunk] = {top, sum};
  }
  __syncthreads();

  // Each thread sums one column of the values for all the rows.
  for (int64_t column = thread; column < plan.value_size && begin < end; column += kChunkKeys) {
    float results[kTileRows] = {};
#pragma unroll 16
    for (int at = begin; at < end; ++at) {
      const float value = values[(first_key + at) * plan.value_size + column];
#pragma unroll
      for (int row = 0; row < kTileRows; ++row)
        results[row] = fmaf(weights[row][at], value, results[row]);
    }
#pragma unroll
    for (int row = 0; row < kTileRows; ++row)
      if (row < rows)
        partials[((first_row + row) * chunks + chunk) * plan.value_size + column] = results[row];
  }
}

// A block for each row. A chunk whose sum is 0 may have written no values.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    merge_chunks(Run run, AttentionPlan plan, const ChunkSum* __restrict__ sums,
                 const float* __restrict__ partials, const int64_t* lengths, const T* sinks,
                 T* __restrict__ y) {
  const int64_t row = blockIdx.x, chunks = ceil_div(plan.keys, kChunkKeys);
  if (threadIdx.x == 0) check_length(run, plan, lengths, row);
  sums += row * chunks;
  const float sink =
      sinks == nullptr ? -INFINITY : float(sinks[row % plan.rows_per_sample() / plan.queries]);
  float top = sink;
  for (int64_t chunk = lane_id(); chunk < chunks; chunk += kLanes)
    top = fmaxf(top, sums[chunk].top);
  const float shift = shift_for(warp_top(top));

  for (int64_t column = threadIdx.x; column < plan.value_size; column += kThreads) {
    float sum = expf(sink - shift), total = 0;
#pragma unroll 4
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const ChunkSum part = sums[chunk];
      if (part.sum == 0) continue;
      const float factor = expf(part.top - shift);
      sum += factor * part.sum;
      total += factor * partials[(row * chunks + chunk) * plan.value_size + column];
    }
    y[row * plan.value_size + column] = T(sum == 0 ? 0 : total / sum);
  }
}

// A warp for each row turns its scaled products into shares, in place. `scores` has only the rows
// from `first_row` to `end_row`.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    share_rows(Run run, AttentionPlan plan, int64_t first_row, int64_t end_row, const T* bias,
               const int32_t* mask, const int64_t* starts, const int64_t* lengths, const T* sinks,
               T* scores, T* shown) {
  const int64_t row = first_row + (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kLanes;
  const bool exists = row < end_row;
  const ScoreRow<T> rule =
      exists ? ScoreRow<T>::at(plan, {bias, mask, starts, lengths, sinks}, row) : ScoreRow<T>{};
  if (exists && lane_id() == 0) check_length(run, plan, lengths, row);
  const int64_t first = (row - first_row) * plan.keys;
  const auto score = [&](int64_t key) { return rule.score(plan, key, scores[first + key]); };

  // Find the greatest score, and then the sum of the weights.
  float top = rule.sink, sum = 0;
  for (int64_t key = rule.begin + lane_id(); key < rule.end; key += kLanes)
    top = fmaxf(top, score(key));
  const float shift = shift_for(warp_top(top));
  for (int64_t key = rule.begin + lane_id(); key < rule.end; key += kLanes)
    sum += expf(score(key) - shift);
  sum = warp_sum(sum) + expf(rule.sink - shift);
  __syncwarp();  // The next loop gives each key to another lane.

  // Write every share, with zero for a hidden key.
  const float reciprocal = sum == 0 ? 0 : 1 / sum;
  for (int64_t key = lane_id(); exists && key < plan.keys; key += kLanes) {
    const float before = rule.sees(key) ? score(key) : plan.hidden_score;
    const float share = rule.sees(key) ? expf(before - shift) * reciprocal : 0;
    scores[first + key] = T(share);
    if (shown != nullptr)
      shown[row * plan.keys + key] = T(plan.shown == ShownScores::kBeforeSoftmax ? before : share);
  }
}

template <typename T>
bool takes_chunks(const AttentionPlan& plan, const AttentionBuffers& buffers, Recorder& recorder) {
  return plan.queries <= recorder.tuning("attention_max_chunked_queries") && !buffers.shown &&
         plan.size <= kMaxSize && plan.size * sizeof(T) % kVectorBytes == 0 &&
         buffers.keys.alignment() == kVectorBytes &&
         plan.rows() * ceil_div(plan.keys, kChunkKeys) <= INT32_MAX;
}

template <typename T>
void launch_in_chunks(const AttentionPlan& plan, const AttentionBuffers& in, Recorder& recorder) {
  const int64_t chunks = ceil_div(plan.keys, kChunkKeys);
  const int64_t tiles = plan.batch * plan.key_heads * ceil_div(plan.rows_per_key_head(), kTileRows);
  const DeviceRef sums = recorder.scratch(plan.rows() * chunks * sizeof(ChunkSum));
  const DeviceRef partials =
      recorder.scratch(plan.rows() * chunks * plan.value_size * sizeof(float));
  recorder.launch("attention_chunks", attend_chunks<T>, {tiles * chunks, kChunkKeys}, plan,
                  in.queries, in.keys, in.values, in.bias, in.mask, in.starts, in.lengths, sums,
                  partials);
  recorder.launch("attention_merge", merge_chunks<T>, {plan.rows(), kThreads}, recorder.run(), plan,
                  sums, partials, in.lengths, in.sinks, in.y);
}

template <typename T>
void launch_as_products(const AttentionPlan& plan, const AttentionBuffers& in, Recorder& recorder) {
  // The products read every key, so they must not meet what lies past a sample's length.
  const auto used_part = [&](DeviceRef cache, int64_t size) {
    if (!in.lengths) return cache;
    const CacheCopyPlan copy{plan.batch, plan.key_heads, plan.stored_keys, plan.keys,
                             size * int64_t{sizeof(T)}};
    const DeviceRef part = recorder.scratch(copy.batch * copy.heads * plan.keys * copy.row_bytes);
    launch_cache_copy(copy, cache, in.lengths, part, recorder);
    return part;
  };
  const DeviceRef keys = used_part(in.keys, plan.size);
  const DeviceRef values = used_part(in.values, plan.value_size);

  // The scores of a long prompt are many, so a pass takes only some heads of keys.
  const int64_t heads = plan.batch * plan.key_heads, rows = plan.rows_per_key_head();
  const int64_t head_bytes = capacity({rows, plan.keys, sizeof(T)});
  const int64_t heads_per_pass = std::clamp<int64_t>(
      recorder.tuning("attention_max_score_bytes") / std::max<int64_t>(head_bytes, 1), 1, heads);
  const DeviceRef scores = recorder.scratch(heads_per_pass * head_bytes);
  for (int64_t first = 0; first < heads; first += heads_per_pass) {
    const int64_t count = std::min(heads_per_pass, heads - first);
    const auto part = [&](DeviceRef all, int64_t per_head) {
      return all + first * per_head * int64_t{sizeof(T)};
    };
    MatMulPlan product = score_product(plan, count);
    launch_matmul(product, kDTypeOf<T>, part(in.queries, rows * plan.size),
                  part(keys, plan.keys * plan.size), scores, recorder, plan.scale);
    recorder.launch("attention_softmax", share_rows<T>,
                    {ceil_div(count * rows, kThreads / kLanes), kThreads}, recorder.run(), plan,
                    first * rows, (first + count) * rows, in.bias, in.mask, in.starts, in.lengths,
                    in.sinks, scores, in.shown);
    product.depth = plan.keys;
    product.columns = plan.value_size;
    product.b_transposed = false;
    launch_matmul(product, kDTypeOf<T>, scores, part(values, plan.keys * plan.value_size),
                  part(in.y, rows * plan.value_size), recorder);
  }
}

}  // namespace

MatMulPlan score_product(const AttentionPlan& plan, int64_t key_heads) {
  MatMulPlan product{.rows = plan.rows_per_key_head(),
                     .depth = plan.size,
                     .columns = plan.keys,
                     .b_transposed = true};
  if (key_heads != 1) product.batch = {{key_heads, 1, 1}};
  return product;
}

void launch_attention(const AttentionPlan& plan, DType type, const AttentionBuffers& buffers,
                      Recorder& recorder) {
  if (plan.rows() == 0) return;
  dispatch(Types<float, Half, BFloat16>{}, type, [&]<typename T>() {
    if (takes_chunks<T>(plan, buffers, recorder))
      return launch_in_chunks<T>(plan, buffers, recorder);
    launch_as_products<T>(plan, buffers, recorder);
  });
}

}  // namespace winnow
