#include "cuda_kernels/nn/block_product.h"

#include <bit>

#include "cuda_kernels/nn/any_real.cuh"
#include "cuda_kernels/nn/panel_warps.cuh"

namespace winnow {
namespace {

using Zeros = BlockProductPlan::Zeros;

constexpr int kThreads = 256;
constexpr int kStagedReals = 8192;  // Of `a`, in shared memory.

// The float 2^23, in whose low byte a code counts in ones.
constexpr uint32_t kBiasBits = 0x4b000000;
constexpr float kBias = 1 << 23;

struct Job {
  BlockProductPlan plan;
  DType type;
  int block_shift;  // From a word to its block.
  int64_t blocks;

  Job(const BlockProductPlan& plan, DType type)
      : plan(plan),
        type(type),
        block_shift(std::bit_width<uint64_t>(plan.block / plan.fields() - 1)),
        blocks(plan.blocks()) {}

  // A warp rounds a block, or two that are shorter than it.
  WINNOW_HOST_DEVICE int span() const { return plan.block < kLanes ? kLanes : int(plan.block); }
};

// One warp calls it for a span. `load` and `store` take a position in the span.
template <typename Load, typename Store>
__device__ void round_span(const Job& job, const Load& load, const Store& store) {
  float most = 0;
  for (int k = lane_id(); k < job.span(); k += kLanes) most = fmaxf(most, fabsf(load(k)));
  for (int apart = 1; apart < kLanes && apart < job.plan.block; apart *= 2)
    most = fmaxf(most, __shfl_xor_sync(kAllLanes, most, apart));
  const ByteRounding rounding(most);
  for (int k = lane_id(); k < job.span(); k += kLanes)
    store(k, rintf(load(k) * rounding.inverse) * rounding.scale);
}

// One block of four neighbouring columns.
struct BlockParameters {
  float scales[kLaneColumns];
  float zeros[kLaneColumns];

  __device__ void load(const Job& job, const void* all_scales, const void* all_zeros,
                       int64_t column, int64_t block) {
    const int64_t at = cell_index(column, block, job.blocks);
    load_four_reals(all_scales, job.type, at, scales);
    if (job.plan.zeros == Zeros::kReals) return load_four_reals(all_zeros, job.type, at, zeros);
    const uint32_t bytes = job.plan.zeros == Zeros::kBytes
                               ? static_cast<const uint32_t*>(all_zeros)[at / kLaneColumns]
                               : 0x01010101U << (job.plan.bits - 1);
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) zeros[i] = float(bytes >> 8 * i & 0xff);
  }
};

// A code plus kBias. Building the float takes a quarter of the time of converting to it.
template <int kBits>
__device__ float biased_code(uint32_t word, int field) {
  constexpr int kPerByte = 8 / kBits;
  const uint32_t bytes = word >> field % kPerByte * kBits & ((1U << kBits) - 1) * 0x01010101U;
  return __uint_as_float(__byte_perm(bytes, kBiasBits, 0x7440 | field / kPerByte));
}

// Adds the products of one word of each of a lane's columns with each row of `a`, from `first` on.
// Four codes meet every row before the next four, so few are held as floats at once.
template <int kBits, int kRows, int kPitch>
__device__ void add_word(const uint32_t (&codes)[kLaneColumns], const BlockParameters& block,
                         bool has_fractions, const float (&a)[kRows][kPitch], int first,
                         float (&sums)[kRows][kLaneColumns]) {
  constexpr int kFields = kWordBits / kBits;
  constexpr int kCopies = kFields * kRows > 32 ? 1 : kFields / 4;  // More would spill.
  float of_word[kRows][kLaneColumns] = {};
#pragma unroll kCopies
  for (int field = 0; field < kFields; field += 4) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float4 four = *reinterpret_cast<const float4*>(&a[row][first + field]);
      const float factors[] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (int column = 0; column < kLaneColumns; ++column) {
        const float biased_zero = block.zeros[column] + kBias;
        float& sum = of_word[row][column];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          sum = fmaf(biased_code<kBits>(codes[column], field + i) - biased_zero, factors[i], sum);
      }
    }
  }
#pragma unroll
  for (int row = 0; row < kRows; ++row)
#pragma unroll
    for (int column = 0; column < kLaneColumns; ++column)
      sums[row][column] = fmaf(of_word[row][column], block.scales[column], sums[row][column]);
  if (!has_fractions) return;

  // Adding kBias has rounded the zero points. The factors are read again, to spare registers.
  float totals[kRows] = {};
#pragma unroll 1
  for (int i = 0; i < kFields; ++i)
#pragma unroll
    for (int row = 0; row < kRows; ++row) totals[row] += a[row][first + i];
#pragma unroll
  for (int column = 0; column < kLaneColumns; ++column) {
    const float lost = (block.zeros[column] + kBias) - kBias - block.zeros[column];
#pragma unroll
    for (int row = 0; row < kRows; ++row)
      sums[row][column] = fmaf(lost * totals[row], block.scales[column], sums[row][column]);
  }
}

template <int kBits, int kRows>
__global__ void __launch_bounds__(kPanelThreads, 1)
    multiply_few_rows(Run run, Job job, PanelWarps warps, const void* __restrict__ a,
                      const uint32_t* __restrict__ codes, const void* __restrict__ scales,
                      const void* __restrict__ zeros, const void* __restrict__ bias,
                      void* __restrict__ y) {
  constexpr int kFields = kWordBits / kBits;
  constexpr int kStagedDepth = kStagedReals / kRows;
  const BlockProductPlan& plan = job.plan;
  const int64_t first_row = warps.group() * kRows;
  const int64_t rows = ::min(run.size(plan.rows) - first_row, int64_t{kRows});
  if (rows <= 0) return;

  // Four floats of padding after each lane's share keep the lanes in different banks.
  __shared__ __align__(16) float staged[kRows][kStagedDepth + kStagedDepth / kFields];
  const auto padded = [](int k) { return k + k / (kLaneWords * kFields) * 4; };

  float sums[kRows][kLaneColumns] = {};
  const int64_t column = warps.lane_column();
  const int64_t words = warps.warp_has_panel() ? ceil_div(plan.depth, kFields) : 0;
  const uint32_t* cells = codes + cell_index(column, 0, plan.steps);
#pragma unroll 1
  for (int64_t start = 0; start < plan.depth; start += kStagedDepth) {
    // Stage a stretch of the rows as floats, with zeros up to a whole number of blocks.
    const int length =
        round_up(::min(plan.depth - start, int64_t{kStagedDepth}), kLongestRoundedBlock);
    __syncthreads();
#pragma unroll 1
    for (int row = 0; row < kRows; ++row) {
      const int64_t first = (first_row + row) * plan.depth + start;
#pragma unroll 4
      for (int k = threadIdx.x; k < length; k += kPanelThreads)
        staged[row][padded(k)] =
            row < rows && start + k < plan.depth ? load_real(a, job.type, first + k) : 0;
    }
    __syncthreads();
    if (plan.rounds_a) {
#pragma unroll 1
      for (int at = warps.warp() * job.span(); at < rows * length; at += kPanelWarps * job.span()) {
        float* row = staged[at / length];
        const int first = at % length;
        round_span(
            job, [&](int k) { return row[padded(first + k)]; },
            [&](int k, float rounded) { row[padded(first + k)] = rounded; });
      }
      __syncthreads();
    }

    // Multiply it by the panel. A lane's words share a block, unless blocks are very short.
    const int64_t end = ::min(words, (start + kStagedDepth) / kFields);
#pragma unroll 1
    for (int64_t word = start / kFields + warps.first_round_word() + warps.lane_word(); word < end;
         word += warps.round_stride()) {
      uint32_t lane_codes[kLaneWords][kLaneColumns];
      load_lane_words(cells, word, end, lane_codes);
      const int first = padded(int(word * kFields - start));
      BlockParameters block;
#pragma unroll
      for (int i = 0; i < kLaneWords; ++i) {
        if (word + i >= end) break;
        if (i == 0 || i >> job.block_shift != (i - 1) >> job.block_shift)
          block.load(job, scales, zeros, column, (word + i) >> job.block_shift);
        add_word<kBits>(lane_codes[i], block, plan.zeros == Zeros::kReals, staged,
                        first + i * kFields, sums);
      }
    }
  }

  warps.reduce(sums, [&](int row, int64_t at, float sum, int /*first_warp*/) {
    if (row >= rows) return;
    if (bias != nullptr) sum += load_real(bias, job.type, at);
    store_real(sum, y, job.type, (first_row + row) * plan.columns + at);
  });
}

// A warp for each span.
__global__ void __launch_bounds__(kThreads)
    round_rows(Run run, Job job, const void* __restrict__ a, void* __restrict__ rounded) {
  const int64_t depth = job.plan.depth, spans = ceil_div(depth, job.span());
  const int64_t span = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kLanes;
  if (span >= run.size(job.plan.rows) * spans) return;
  const int64_t left = depth - span % spans * job.span();
  const int64_t first = (span / spans + 1) * depth - left;
  round_span(
      job, [&](int k) { return k < left ? load_real(a, job.type, first + k) : 0; },
      [&](int k, float value) {
        if (k < left) store_real(value, rounded, job.type, first + k);
      });
}

// A thread for each word. A warp has two panels, so that its stores fill whole sectors.
__global__ void __launch_bounds__(kThreads)
    dequantize_panels(Job job, const uint32_t* __restrict__ codes, const void* __restrict__ scales,
                      const void* __restrict__ zeros, void* __restrict__ weights) {
  const BlockProductPlan& plan = job.plan;
  const uint32_t across = ceil_div(plan.columns, kThreads);
  const int64_t word = blockIdx.x / across;
  const int64_t column = int64_t{blockIdx.x % across} * kThreads + threadIdx.x;
  if (column >= plan.columns) return;
  const int64_t at = cell_index(column, word >> job.block_shift, job.blocks);
  const float scale = load_real(scales, job.type, at);
  const float zero = plan.zeros == Zeros::kMiddle  ? plan.middle()
                     : plan.zeros == Zeros::kBytes ? float(static_cast<const uint8_t*>(zeros)[at])
                                                   : load_real(zeros, job.type, at);
  uint32_t rest = codes[cell_index(column, word, plan.steps)];
  const int64_t end = ::min((word + 1) * plan.fields(), plan.depth);
  for (int64_t k = word * plan.fields(); k < end; ++k, rest >>= plan.bits)
    store_real((float(rest & ((1U << plan.bits) - 1)) - zero) * scale, weights, job.type,
               k * plan.columns + column);
}

template <int kRows>
auto few_rows_kernel(int bits) {
  return bits == 2   ? multiply_few_rows<2, kRows>
         : bits == 4 ? multiply_few_rows<4, kRows>
                     : multiply_few_rows<8, kRows>;
}

}  // namespace

void launch_block_product(const BlockProductPlan& plan, DType type, DeviceRef a,
                          const BlockWeights& weights, DeviceRef bias, DeviceRef y,
                          Recorder& recorder) {
  const int64_t rows = plan.rows.capacity();
  const PanelWarps warps(plan.columns, plan.words());
  recorder.launch(
      "block_product_few_rows",
      rows == 1 ? few_rows_kernel<1>(plan.bits) : few_rows_kernel<kGroupRows>(plan.bits),
      {ceil_div(rows, kGroupRows) * warps.blocks_across(), kPanelThreads}, recorder.run(),
      Job(plan, type), warps, a, weights.codes, weights.scales, weights.zeros, bias, y);
}

DeviceRef rounded_rows(const BlockProductPlan& plan, DType type, DeviceRef a, Recorder& recorder) {
  if (!plan.rounds_a) return a;
  const Job job(plan, type);
  const int64_t rows = plan.rows.capacity(), spans = rows * ceil_div(plan.depth, job.span());
  const DeviceRef rounded = recorder.scratch(rows * plan.depth * dtype_size(type));
  recorder.launch("block_product_round_rows", round_rows,
                  {ceil_div(spans * kLanes, kThreads), kThreads}, recorder.run(), job, a, rounded);
  return rounded;
}

DeviceRef dequantized_weights(const BlockProductPlan& plan, DType type, const BlockWeights& weights,
                              Recorder& recorder) {
  const DeviceRef reals = recorder.scratch(plan.depth * plan.columns * dtype_size(type));
  recorder.launch("block_product_dequantize", dequantize_panels,
                  {plan.words() * ceil_div(plan.columns, kThreads), kThreads}, Job(plan, type),
                  weights.codes, weights.scales, weights.zeros, reals);
  return reals;
}

}  // namespace winnow
