// Computes several whole vectors of a streaming op at once. Such an op has no parameters, and
// cannot fault.
#pragma once

#include "cuda_kernels/elementwise/elementwise_kernel.cuh"

namespace winnow::elementwise {

inline constexpr int kBatch = 4;

// Vectors wait in words of 32 bits, as registers do, so an op on such elements splits and joins
// nothing. A narrower vector fills the first words.
using Batch = uint4[kBatch];

__device__ __forceinline__ Pack as_pack(uint4 words) {
  return {uint64_t{words.y} << 32 | words.x, uint64_t{words.w} << 32 | words.z};
}

__device__ __forceinline__ uint4 as_words(Pack pack) {
  return {uint32_t(pack.low), uint32_t(pack.low >> 32), uint32_t(pack.high),
          uint32_t(pack.high >> 32)};
}

// Logic works on all the elements of a word at once.
template <typename F>
__device__ __forceinline__ uint32_t apply_to_word(uint32_t a, uint32_t b) {
  constexpr uint32_t kOnes = 0x01010101, kLowBits = 0x7f * kOnes;
  if constexpr (F::kOp != ScalarOp::kNot) {
    return scalar::apply<F::kOp, uint32_t>({}, a, b);
  } else if constexpr (std::is_same_v<typename F::Out, bool>) {
    return ~(((a & kLowBits) + kLowBits) | a) >> 7 & kOnes;
  } else {
    return ~a;
  }
}

// Finds the signature among the group's members [kFirst, kEnd), once for a batch.
template <typename G, int kFirst = 0, int kEnd = G::kMembers>
__device__ __forceinline__ void compute_batch(int signature, const Batch& a, const Batch& b,
                                              Batch& out) {
  constexpr int kMiddle = (kFirst + kEnd) / 2;
  constexpr int kSignature = G::template kMember<kMiddle>;
  using F = ScalarFunction<kSignature>;
  if constexpr (kEnd - kFirst > 1) {
    signature < kSignature ? compute_batch<G, kFirst, kMiddle>(signature, a, b, out)
                           : compute_batch<G, kMiddle, kEnd>(signature, a, b, out);
  } else {
    using enum ScalarOp;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if constexpr (F::kOp == kNot || F::kOp == kAnd || F::kOp == kOr || F::kOp == kXor) {
        out[i] = {apply_to_word<F>(a[i].x, b[i].x), apply_to_word<F>(a[i].y, b[i].y),
                  apply_to_word<F>(a[i].z, b[i].z), apply_to_word<F>(a[i].w, b[i].w)};
      } else {
        out[i] = as_words(compute<kSignature, G::kLanes>({as_pack(a[i]), as_pack(b[i])}, {}, {}));
      }
    }
  }
}

}  // namespace winnow::elementwise
