// The main elementwise kernel. An instance serves every signature of a family whose elements have
// the same sizes, and picks the op and the types for each vector with a uniform branch.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "core/plans/scalar_signature.h"
#include "cuda_kernels/elementwise/elementwise_access.cuh"

namespace winnow::elementwise {

// Streaming ops take so few instructions that only memory limits them. Their kernels are unrolled,
// and are kept apart so that no other op raises their register count.
enum class Family { kStreaming, kUnary, kGeneral };

template <typename F>
consteval Family family_of() {
  using enum ScalarOp;
  constexpr ScalarOp kOp = F::kOp;
  if (kOp == kNot || (kOp >= kEqual && kOp <= kMul)) return Family::kStreaming;
  return F::kArity == 1 ? Family::kUnary : Family::kGeneral;
}

// Whether the op's code is long enough that one copy in a loop beats one for each lane.
template <typename F>
consteval bool is_long() {
  using enum ScalarOp;
  constexpr ScalarOp kOp = F::kOp;
  if (kOp == kPow || kOp == kMod || kOp == kFmod) return true;
  if (kOp == kDiv) return std::is_integral_v<typename F::Out>;
  if (kOp == kExp || kOp == kSigmoid) return sizeof(typename F::Out) == sizeof(double);
  return kOp >= kSqrt && kOp <= kShrink;
}

// A family and four element sizes in one number, which names an instance of the kernel.
template <int kSignature>
consteval int group_of() {
  using F = ScalarFunction<kSignature>;
  return int(family_of<F>()) << 16 | sizeof(typename F::Out) << 12 | sizeof(typename F::A) << 8 |
         (F::kArity > 1 ? sizeof(typename F::B) : 0) << 4 |
         (F::kArity > 2 ? sizeof(typename F::C) : 0);
}

using AllSignatures = std::make_integer_sequence<int, kScalarSignatures.size()>;

template <int... kSignatures>
consteval auto groups_of(std::integer_sequence<int, kSignatures...>) {
  return std::array{group_of<kSignatures>()...};
}
inline constexpr auto kGroups = groups_of(AllSignatures{});

consteval int member_of(int group, int n) {
  for (int signature = 0;; ++signature)
    if (kGroups[signature] == group && n-- == 0) return signature;
}

template <int kGroup>
struct Group {
  static constexpr bool kStreams = Family(kGroup >> 16) == Family::kStreaming;
  static constexpr int kOutSize = kGroup >> 12 & 15;
  static constexpr int kASize = kGroup >> 8 & 15;
  static constexpr int kBSize = kGroup >> 4 & 15;
  static constexpr int kCSize = kGroup & 15;
  static constexpr int kLanes = kVectorBytes / std::max({kOutSize, kASize, kBSize, kCSize});
  static constexpr int kBatch = kStreams ? 4 : 2;
  static constexpr int kMembers = std::count(kGroups.begin(), kGroups.end(), kGroup);

  template <int kN>
  static constexpr int kMember = member_of(kGroup, kN);
};

// One vector's operands, and where it lies in the result.
struct Vector {
  Pack a, b, c;
  int64_t position;
  int lanes;
};

template <int kSignature, int kLanes>
__device__ __forceinline__ Pack compute(const Vector& in, ScalarParams params, Run run) {
  using F = ScalarFunction<kSignature>;
  using Out = typename F::Out;
  constexpr ScalarOp kOp = F::kOp;
  if constexpr (kOp == ScalarOp::kAnd || kOp == ScalarOp::kOr || kOp == ScalarOp::kXor) {
    return {scalar::apply<kOp, uint64_t>(params, in.a.low, in.b.low),
            scalar::apply<kOp, uint64_t>(params, in.a.high, in.b.high)};
  } else {
    constexpr int kCopies = is_long<F>() ? 1 : kLanes;
    Pack out;
#pragma unroll kCopies
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto b = in.b.get<typename F::B>(lane);
      if constexpr (scalar::faults_on_zero(kOp) && std::is_integral_v<Out>) {
        if (b == 0 && lane < in.lanes)
          run.fail(FaultKind::kDivisionByZero, in.position + lane, 0, 0);
      }
      out.put(lane,
              F::apply(params, in.a.get<typename F::A>(lane), b, in.c.get<typename F::C>(lane)));
    }
    return out;
  }
}

// Finds the job's signature among the group's members [kFirst, kEnd) by bisection.
template <typename G, int kFirst = 0, int kEnd = G::kMembers>
__device__ __forceinline__ Pack compute_member(const Vector& in, const Job& job, Run run) {
  constexpr int kMiddle = (kFirst + kEnd) / 2;
  constexpr int kSignature = G::template kMember<kMiddle>;
  if constexpr (kEnd - kFirst == 1) {
    return compute<kSignature, G::kLanes>(in, job.params, run);
  } else {
    return job.signature < kSignature ? compute_member<G, kFirst, kMiddle>(in, job, run)
                                      : compute_member<G, kMiddle, kEnd>(in, job, run);
  }
}

__device__ __forceinline__ int64_t actual_count(const Axes& axes, Run run) {
  if (axes.count >= 0) return axes.count;
  int64_t count = 1;
#pragma unroll 1
  for (int axis = 0; axis < axes.rank; ++axis) count *= run.size(axes.lengths[axis]);
  return count;
}

// Computes one thread's vectors: those at `position`, `position + step`, and so on below `end`.
template <typename G>
__device__ __forceinline__ void map_vectors(const Job& job, Run run, const void* a, const void* b,
                                            const void* c, BitsOf<G::kOutSize>* result,
                                            int64_t position, int64_t step, int64_t end,
                                            int64_t count) {
  constexpr int kLanes = G::kLanes, kBatch = G::kBatch, kCopies = G::kStreams ? kBatch : 1;
  Reader<G::kASize, kLanes, kBatch> reader_a(a, job.operands[0]);
  Reader<G::kBSize, kLanes, kBatch> reader_b(b, job.operands[1]);
  Reader<G::kCSize, kLanes, kBatch> reader_c(c, job.operands[2]);
#pragma unroll 1
  while (position < end) {
    // Start to load a batch of the dense operands.
#pragma unroll
    for (int slot = 0; slot < kBatch; ++slot) {
      const int64_t ahead = position + slot * step;
      if (ahead + kLanes > end) continue;
      reader_a.request(slot, ahead);
      reader_b.request(slot, ahead);
      reader_c.request(slot, ahead);
    }

    // Find the other operands of each vector, compute it, and store it.
#pragma unroll kCopies
    for (int slot = 0; slot < kBatch; ++slot, position += step) {
      if (position >= end) return;
      const int lanes = position + kLanes <= end ? kLanes : int(end - position);
      const Vector in{reader_a.next(job.axes, run, position, lanes, count),
                      reader_b.next(job.axes, run, position, lanes, count),
                      reader_c.next(job.axes, run, position, lanes, count), position, lanes};
      const Pack out = compute_member<G>(in, job, run);
      if (lanes == kLanes && job.result_aligned) {
        store_pack<G::kOutSize * kLanes>(result + position, out);
      } else {
        store_elements(result + position, out, lanes);
      }
    }
  }
}

// Without a block count, ptxas spills a few registers to fit one block more.
template <int kGroup>
__global__ void __launch_bounds__(kThreads, 2)
    map_elements(const __grid_constant__ Job job, Run run, const void* __restrict__ a,
                 const void* __restrict__ b, const void* __restrict__ c,
                 void* __restrict__ result) {
  using G = Group<kGroup>;
  const int64_t count = actual_count(job.axes, run);
  const int64_t step = int64_t(job.team.divisor) * G::kLanes;
  const int64_t team_span = step * job.vectors_per_thread;
  // The grid covers the result, unless only the device knows how large that is.
#pragma unroll 1
  for (uint32_t thread = blockIdx.x * kThreads + threadIdx.x;; thread += gridDim.x * kThreads) {
    const uint32_t team = job.team.quotient(thread);
    const int64_t first = team * team_span;
    if (first >= count) return;
    const int64_t position = first + int64_t(thread - team * job.team.divisor) * G::kLanes;
    map_vectors<G>(job, run, a, b, c, static_cast<BitsOf<G::kOutSize>*>(result), position, step,
                   first + team_span < count ? first + team_span : count, count);
  }
}

template <Family kFamily, int kGroup>
Kernel kernel_if_in_family() {
  if constexpr (Family(kGroup >> 16) == kFamily) {
    return {map_elements<kGroup>, Group<kGroup>::kLanes, Group<kGroup>::kBatch};
  } else {
    return {};
  }
}

template <Family kFamily, int... kSignatures>
Kernel find_kernel(int signature, std::integer_sequence<int, kSignatures...>) {
  static constexpr Kernel (*kFinders[])() = {kernel_if_in_family<kFamily, kGroups[kSignatures]>...};
  return kFinders[signature]();
}

}  // namespace winnow::elementwise
