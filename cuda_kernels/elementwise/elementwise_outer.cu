// Compares each element of a column with each of a row, as one-hot, causal and length masks do.
// The result is nearly all the traffic, so a thread keeps 16 of the row's elements in registers
// and stores 16 bytes at a time, however wide the operands are.
#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "core/plans/scalar_signature.h"
#include "cuda_kernels/elementwise/elementwise_access.cuh"
#include "cuda_kernels/elementwise/elementwise_broadcasts.h"

namespace winnow::elementwise {
namespace {

constexpr int kLanes = kVectorBytes;

// An odd pitch keeps the threads that read their 16 staged elements in different banks.
constexpr int kStagedPitch = kLanes + 1;

// The result is cut into periods, which are whole vectors and whole lines. A thread takes the same
// vector of `run` consecutive periods. A block's threads stand `block_vectors` abreast.
struct OuterJob {
  Divisor<uint32_t> width;  // Of a line.
  Divisor<uint32_t> blocks_abreast;
  uint32_t count;
  uint32_t last_line;
  uint32_t period_vectors;
  uint32_t period_lines;
  uint32_t block_vector_bits;
  uint32_t run;
  uint32_t row_is_left;
};

template <typename T, typename Holds, typename ColumnAt>
__device__ __forceinline__ uint4 compare(const T (&row)[kLanes], Holds holds, ColumnAt column_at) {
  uint32_t words[kLanes / 4] = {};
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane)
    words[lane / 4] |= holds(row[lane], column_at(lane)) ? 1u << lane % 4 * 8 : 0;
  return {words[0], words[1], words[2], words[3]};
}

template <typename F, typename T = typename F::A>
__global__ void __launch_bounds__(kThreads, 3)
    compare_outer(OuterJob job, const T* __restrict__ row, const T* __restrict__ column,
                  uint8_t* __restrict__ result) {
  // Stage the block's part of the row, which is then read once and in whole sectors.
  extern __shared__ uint4 shared[];
  T* const staged = reinterpret_cast<T*>(shared);
  const uint32_t block_vectors = 1u << job.block_vector_bits;
  const uint32_t first_vector = job.blocks_abreast.remainder(blockIdx.x) * block_vectors;
  const uint32_t staged_vectors = ::min(block_vectors, job.period_vectors - first_vector);
#pragma unroll 4
  for (uint32_t at = threadIdx.x; at < staged_vectors * kLanes; at += kThreads)
    staged[at + at / kLanes] = row[job.width.remainder(first_vector * kLanes + at)];
  __syncthreads();

  // Find this thread's vectors, and take its 16 elements.
  const uint32_t vector = threadIdx.x & (block_vectors - 1), step = job.period_vectors * kLanes;
  const uint32_t team =
      (job.blocks_abreast.quotient(blockIdx.x) * kThreads + threadIdx.x) >> job.block_vector_bits;
  const uint64_t start = uint64_t{team} * job.run * step + (first_vector + vector) * kLanes;
  if (vector >= staged_vectors || start >= job.count) return;
  const uint32_t end = ::min(start + uint64_t{job.run} * step, uint64_t{job.count});
  T held[kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) held[lane] = staged[vector * kStagedPitch + lane];

  // Compare them with each line's element of the column, which loads one line ahead.
  const auto for_each_line = [&](auto store) {
    uint32_t line = job.width.quotient(start);
    T ahead = column[line];
#pragma unroll 1
    for (uint32_t position = start; position < end; position += step) {
      const T own = ahead;
      const uint32_t own_line = std::exchange(line, ::min(line + job.period_lines, job.last_line));
      ahead = column[line];
      store(position, own_line, own);
    }
  };
  const auto store_all = [&](auto holds) {
    if (job.width.divisor % kLanes == 0)
      return for_each_line([&](uint32_t position, uint32_t, T own) {
        *reinterpret_cast<uint4*>(result + position) =
            compare(held, holds, [&](int) { return own; });
      });
    // Lanes from this one on lie in the next line.
    const uint32_t in_line = job.width.divisor - job.width.remainder(start);
    for_each_line([&](uint32_t position, uint32_t line, T own) {
      const T next = column[::min(line + 1, job.last_line)];
      const auto out = bits_as<Pack>(
          compare(held, holds, [&](uint32_t lane) { return lane < in_line ? own : next; }));
      position + kLanes <= job.count ? store_pack<kLanes>(result + position, out)
                                     : store_elements(result + position, out, job.count - position);
    });
  };
  if (job.row_is_left || F::kOp == ScalarOp::kEqual) {
    store_all([](T x, T y) { return F::apply({}, x, y, 0); });
  } else {
    store_all([](T x, T y) { return F::apply({}, y, x, 0); });
  }
}

template <int kSignature>
bool launch_if_wide_comparison(const OuterJob& job, int64_t blocks, const Buffers& buffers,
                               Recorder& recorder) {
  using F = ScalarFunction<kSignature>;
  constexpr int kSize = sizeof(typename F::A);
  if constexpr (F::kOp >= ScalarOp::kEqual && F::kOp <= ScalarOp::kLessOrEqual && kSize >= 4) {
    recorder.launch("elementwise_outer", compare_outer<F>,
                    {blocks, kThreads, kStagedPitch * kSize << job.block_vector_bits}, job,
                    buffers.operands[job.row_is_left ? 0 : 1],
                    buffers.operands[job.row_is_left ? 1 : 0], buffers.result);
    return true;
  } else {
    return false;
  }
}

template <int... kSignatures>
constexpr auto launchers(std::integer_sequence<int, kSignatures...>) {
  return std::array{launch_if_wide_comparison<kSignatures>...};
}

}  // namespace

bool try_launch_outer(const Job& job, std::span<const BroadcastAxis> merged, const Buffers& buffers,
                      Recorder& recorder) {
  const Axes& axes = job.axes;
  if (axes.rank != 2 || axes.count < 0 || axes.has_divisors == 0 ||
      !are_crossed(merged[0], merged[1]) || buffers.result.alignment() < kVectorBytes)
    return false;
  const int64_t width = merged[0].length.value(), vectors = ceil_div(axes.count, kLanes);
  const int64_t period = team_spanning(width, kLanes, vectors);
  if (width < kLanes || period * kFewestRows > vectors) return false;

  // A block is one warp wide, unless there are too few periods for its warps.
  constexpr int64_t kLongestOuterRun = 64;
  const int64_t run = run_length(vectors, kLongestOuterRun, recorder);
  const int64_t teams = ceil_div(vectors, period * run);
  const int64_t block_teams =
      std::min<int64_t>(std::bit_floor<uint64_t>(teams), kThreads / kWarpSize);
  const uint32_t block_vectors = kThreads / block_teams;
  const OuterJob outer{.width = axes.divisors[0],
                       .blocks_abreast = Divisor<uint32_t>(ceil_div(period, block_vectors)),
                       .count = static_cast<uint32_t>(axes.count),
                       .last_line = axes.divisors[1].divisor - 1,
                       .period_vectors = static_cast<uint32_t>(period),
                       .period_lines = static_cast<uint32_t>(period * kLanes / width),
                       .block_vector_bits = static_cast<uint32_t>(std::countr_zero(block_vectors)),
                       .run = static_cast<uint32_t>(run),
                       .row_is_left = merged[0].moves(0)};
  static constexpr auto kLaunchers =
      launchers(std::make_integer_sequence<int, kScalarSignatures.size()>{});
  return kLaunchers[job.signature](
      outer, outer.blocks_abreast.divisor * ceil_div(teams, block_teams), buffers, recorder);
}

}  // namespace winnow::elementwise
