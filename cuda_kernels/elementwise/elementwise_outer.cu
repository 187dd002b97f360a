// Compares each element of a column with each of a row, as one-hot, causal and length masks do.
// The result is nearly all the traffic, so a thread keeps 16 of the row's elements in registers
// and stores 16 bytes at a time, however wide the operands are.
#include <algorithm>
#include <utility>

#include "core/plans/scalar_signature.h"
#include "cuda_kernels/elementwise/elementwise_access.cuh"

namespace winnow::elementwise {
namespace {

constexpr int kLanes = kVectorBytes;

template <typename F, typename ColumnAt>
__device__ __forceinline__ Pack compare(const typename F::A (&row)[kLanes], bool row_is_left,
                                        ColumnAt column_at) {
  uint32_t words[kLanes / 4] = {};
  const auto fill = [&](auto holds) {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      words[lane / 4] |= holds(row[lane], column_at(lane)) ? 1u << lane % 4 * 8 : 0;
  };
  if (row_is_left || F::kOp == ScalarOp::kEqual) {
    fill([](auto x, auto y) { return F::apply({}, x, y, 0); });
  } else {
    fill([](auto x, auto y) { return F::apply({}, y, x, 0); });
  }
  return {uint64_t(words[1]) << 32 | words[0], uint64_t(words[3]) << 32 | words[2]};
}

// The job has two axes, with known lengths, and its teams span whole rows.
template <typename F>
__global__ void __launch_bounds__(kThreads, 3)
    compare_outer(const __grid_constant__ Job job, Run, const void* __restrict__ a,
                  const void* __restrict__ b, const void*, void* __restrict__ result) {
  using T = typename F::A;
  const bool row_is_left = job.operands[0].axes == 1;
  const T* const row = static_cast<const T*>(row_is_left ? a : b);
  const T* const column = static_cast<const T*>(row_is_left ? b : a);
  const Divisor<uint32_t> width = job.axes.divisors[0];
  const uint32_t last_line = job.axes.divisors[1].divisor - 1;

  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x, team = job.team.quotient(thread);
  const uint32_t step = job.team.divisor * kLanes, lines_per_step = width.quotient(step);
  const int64_t team_span = int64_t(step) * job.vectors_per_thread;
  const int64_t start = team * team_span + (thread - team * job.team.divisor) * kLanes;
  if (start >= job.axes.count) return;
  const uint32_t end = std::min((team + 1) * team_span, job.axes.count);

  uint32_t line = width.quotient(start);
  const uint32_t first = start - line * width.divisor;
  const uint32_t in_line = width.divisor - first;  // Lanes from this one on lie in the next line.
  T held[kLanes];
#pragma unroll
  for (uint32_t lane = 0; lane < kLanes; ++lane)
    held[lane] = row[lane < in_line ? first + lane : lane - in_line];

  T ahead = column[line];
#pragma unroll 1
  for (uint32_t position = start; position < end; position += step, line += lines_per_step) {
    const T own = ahead;
    ahead = column[std::min(line + lines_per_step, last_line)];
    Pack out;
    if (width.divisor % kLanes == 0) {
      out = compare<F>(held, row_is_left, [&](int) { return own; });
    } else {
      const T next = column[std::min(line + 1, last_line)];
      out =
          compare<F>(held, row_is_left, [&](uint32_t lane) { return lane < in_line ? own : next; });
    }
    uint8_t* const to = static_cast<uint8_t*>(result) + position;
    position + kLanes <= end ? store_pack<kLanes>(to, out)
                             : store_elements(to, out, end - position);
  }
}

template <int kSignature>
Kernel kernel_if_wide_comparison() {
  using F = ScalarFunction<kSignature>;
  if constexpr (F::kOp >= ScalarOp::kEqual && F::kOp <= ScalarOp::kLessOrEqual &&
                sizeof(typename F::A) >= sizeof(uint32_t)) {
    return {compare_outer<F>, kLanes, 1};
  } else {
    return {};
  }
}

template <int... kSignatures>
Kernel find_among(int signature, std::integer_sequence<int, kSignatures...>) {
  static constexpr Kernel (*kFinders[])() = {kernel_if_wide_comparison<kSignatures>...};
  return kFinders[signature]();
}

}  // namespace

Kernel outer_kernel(int signature) {
  return find_among(signature, std::make_integer_sequence<int, kScalarSignatures.size()>{});
}

}  // namespace winnow::elementwise
