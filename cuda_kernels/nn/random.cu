#include "cuda_kernels/nn/random.h"

#include <algorithm>

#include "core/dispatch.h"
#include "cuda_kernels/lines/scan.h"
#include "cuda_kernels/primitives/atomic.cuh"
#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow {
namespace {

constexpr int kThreads = 256;

// MT19937 (Matsumoto and Nishimura, 1998). Word k + 624 follows from words k, k + 1 and k + 397, so
// up to 227 can be made at once.
constexpr int kTwisterWords = GeneratorState::kTwisterWords;
constexpr int kTwisterLag = 397;
constexpr int kTwisterThreads = 224;

__device__ uint32_t twist(uint32_t oldest, uint32_t next, uint32_t lagged) {
  const uint32_t joined = (oldest & 0x80000000) | (next & 0x7fffffff);
  return lagged ^ joined >> 1 ^ (joined % 2 != 0 ? 0x9908b0df : 0);
}

__device__ uint32_t temper(uint32_t word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9d2c5680;
  word ^= word << 15 & 0xefc60000;
  return word ^ word >> 18;
}

__global__ void __launch_bounds__(kTwisterThreads)
    run_twister(Run run, Dim word_count, GeneratorState* state, uint32_t* __restrict__ words) {
  constexpr int kRing = 1024;
  __shared__ uint32_t ring[kRing];

  // Take the state. A run on another stream may hold it, for as long as its own block works.
  if (threadIdx.x == 0) state->lock.lock();
  __syncthreads();
  for (int i = threadIdx.x; i < kTwisterWords; i += kTwisterThreads)
    ring[i] = load_relaxed(state->words + i);
  __syncthreads();

  // Extend the sequence, a word for each thread at a time.
  const uint64_t count = run.size(word_count);
  for (uint64_t done = 0; done < count; done += kTwisterThreads) {
    if (const uint64_t k = done + threadIdx.x; k < count) {
      const uint32_t word =
          twist(ring[k % kRing], ring[(k + 1) % kRing], ring[(k + kTwisterLag) % kRing]);
      ring[(k + kTwisterWords) % kRing] = word;
      words[k] = temper(word);
    }
    __syncthreads();
  }

  // Leave its end as the state.
  for (int i = threadIdx.x; i < kTwisterWords; i += kTwisterThreads)
    store_relaxed(state->words + i, ring[(count + i) % kRing]);
  __syncthreads();
  if (threadIdx.x == 0) state->lock.unlock();
}

// Philox4x32-10 (Salmon and others, "Parallel Random Numbers: As Easy as 1, 2, 3", 2011).
__device__ uint4 philox(uint64_t key, uint64_t sequence, uint64_t index) {
  uint4 words{uint32_t(index), uint32_t(index >> 32), uint32_t(sequence), uint32_t(sequence >> 32)};
  uint32_t low_key = key, high_key = key >> 32;
#pragma unroll
  for (int round = 0; round < 10; ++round, low_key += 0x9e3779b9, high_key += 0xbb67ae85) {
    const uint64_t first = uint64_t{0xd2511f53} * words.x, second = uint64_t{0xcd9e8d57} * words.z;
    words = {uint32_t(second >> 32) ^ words.y ^ low_key, uint32_t(second),
             uint32_t(first >> 32) ^ words.w ^ high_key, uint32_t(first)};
  }
  return words;
}

// Calls `use(at, draw, second_draw)` for the block's share of `count` results, each of which takes
// one or two `draws`. `twisted` holds the words for those, or is null without a seed.
template <typename Use>
__device__ void for_each_draw(int64_t count, int draws, GeneratorState* state, const uint2* twisted,
                              const Use& use) {
  __shared__ uint64_t sequence;
  if (threadIdx.x == 0) sequence = twisted == nullptr ? atomicAdd(&state->sequences, 1) : 0;
  __syncthreads();
  const uint64_t key = state->key;
  for (int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x; at < count;
       at += int64_t{gridDim.x} * kThreads) {
    uint4 words;
    if (twisted == nullptr) {
      words = philox(key, sequence, at);
    } else {
      const uint2 first = twisted[at * draws], last = twisted[at * draws + draws - 1];
      words = {first.x, first.y, last.x, last.y};
    }
    use(at, unit_uniform(words.x, words.y), unit_uniform(words.z, words.w));
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    draw_values(Run run, Dim count, GeneratorState* state, const uint2* __restrict__ twisted,
                Distribution distribution, T* __restrict__ y) {
  for_each_draw(run.size(count), distribution.draws(), state, twisted,
                [&](int64_t at, double draw, double second_draw) {
                  y[at] = distribution.value<T>(draw, second_draw);
                });
}

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    drop_out(Run run, Dim count, GeneratorState* state, const uint2* __restrict__ twisted,
             double ratio, const T* __restrict__ x, T* __restrict__ y, bool* __restrict__ kept) {
  for_each_draw(run.size(count), 1, state, twisted, [&](int64_t at, double draw, double) {
    const bool stays = draw >= ratio;
    y[at] = scalar::apply<ScalarOp::kCast, T>({}, stays ? Wide<T>(x[at]) / (1 - ratio) : 0.0);
    if (kept != nullptr) kept[at] = stays;
  });
}

// A block for each row.
template <typename T>
__global__ void __launch_bounds__(LineLayout::kMaxBlockThreads, 1)
    weigh_classes(Run run, Dim rows, int64_t classes, const T* __restrict__ logits,
                  double* __restrict__ weights) {
  if (blockIdx.x >= run.size(rows)) return;
  const int64_t first = blockIdx.x * classes + threadIdx.x, end = (blockIdx.x + 1) * classes;
  Wide<T> top = -INFINITY;
#pragma unroll 4
  for (int64_t at = first; at < end; at += blockDim.x) top = fmax(top, Wide<T>(logits[at]));
  top = LineGroup{int(blockDim.x)}.all_reduce(top, [](auto a, auto b) { return fmax(a, b); });
  for (int64_t at = first; at < end; at += blockDim.x)
    weights[at] = class_weight(Wide<T>(logits[at]), top);
}

template <typename Index>
__global__ void __launch_bounds__(kThreads, 1)
    pick_classes(Run run, Dim count, GeneratorState* state, const uint2* __restrict__ twisted,
                 int64_t classes, int64_t draws, const double* __restrict__ weights,
                 const double* __restrict__ totals, Index* __restrict__ samples) {
  for_each_draw(run.size(count), 1, state, twisted, [&](int64_t at, double draw, double) {
    const int64_t row = at / draws, first = row * classes;
    const double total = classes > 0 ? totals[first + classes - 1] : 0;
    if (total == 0) {
      run.fail(FaultKind::kNoPossibleClass, row, row, 0);
      samples[at] = 0;
      return;
    }
    // Find the first class whose running total passes the point.
    int64_t low = 0;
    for (int64_t high = classes - 1; low < high;) {
      const int64_t middle = (low + high) / 2;
      totals[first + middle] > draw* total ? high = middle : low = middle + 1;
    }
    // A parallel sum's rounding can give a class with no weight a sliver of the range.
    while (low > 0 && weights[first + low] == 0) --low;
    samples[at] = Index(low);
  });
}

// Launches `kernel(run, count, state, twisted, arguments...)` for results of this shape.
template <typename Kernel, typename... Arguments>
void launch_drawing(const char* name, Kernel kernel, const Shape& shape, int draws,
                    const DeviceGenerator& generator, Recorder& recorder,
                    const Arguments&... arguments) {
  const Dim count = product(shape);
  if (count.capacity() == 0) return;
  DeviceRef twisted;
  if (generator.is_seeded) {
    const Dim words = count * (2 * draws);
    twisted = recorder.scratch((words * sizeof(uint32_t)).capacity());
    recorder.launch("random_twister", run_twister, {1, kTwisterThreads}, recorder.run(), words,
                    generator.state, twisted);
  }
  constexpr int kBlocksPerMultiprocessor = 8;
  const int64_t blocks =
      std::min<int64_t>(ceil_div(count.capacity(), kThreads),
                        recorder.device().multiprocessors * kBlocksPerMultiprocessor);
  recorder.launch(name, kernel, {blocks, kThreads}, recorder.run(), count, generator.state, twisted,
                  arguments...);
}

}  // namespace

void launch_draw(const Distribution& distribution, const DeviceGenerator& generator,
                 const DeviceTensor& y, Recorder& recorder) {
  dispatch(FloatTypes{}, y.type, [&]<typename T>() {
    launch_drawing("random_values", draw_values<T>, y.shape, distribution.draws(), generator,
                   recorder, distribution, y.data);
  });
}

void launch_dropout(double ratio, const DeviceGenerator& generator, const DeviceTensor& x,
                    DeviceRef y, DeviceRef kept, Recorder& recorder) {
  dispatch(FloatTypes{}, x.type, [&]<typename T>() {
    launch_drawing("dropout", drop_out<T>, x.shape, 1, generator, recorder, ratio, x.data, y, kept);
  });
}

void launch_multinomial(const DeviceGenerator& generator, const DeviceTensor& logits,
                        const DeviceTensor& samples, Recorder& recorder) {
  if (capacity(samples.shape) == 0) return;
  const Dim rows = logits.shape[0];
  const int64_t classes = logits.shape[1].value();
  const DeviceRef weights = recorder.scratch(capacity(logits.shape) * sizeof(double));
  const DeviceRef totals = recorder.scratch(capacity(logits.shape) * sizeof(double));
  if (classes > 0) {
    const int threads = classes > LineLayout::kMaxBlockThreads ? LineLayout::kMaxBlockThreads : 128;
    dispatch(FloatTypes{}, logits.type, [&]<typename T>() {
      recorder.launch("class_weights", weigh_classes<T>, {rows.capacity(), threads}, recorder.run(),
                      rows, classes, logits.data, weights);
    });
    launch_cumsum({.type = DType::kFloat64, .lines = {rows, classes, 1}}, weights, totals,
                  recorder);
  }
  dispatch(IndexTypes{}, samples.type, [&]<typename Index>() {
    launch_drawing("pick_classes", pick_classes<Index>, samples.shape, 1, generator, recorder,
                   classes, samples.shape[1].value(), weights, totals, samples.data);
  });
}

}  // namespace winnow
