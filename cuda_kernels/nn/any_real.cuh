// Float, float16 or bfloat16 by a type that is known only at run time. It suits the few accesses
// around a kernel's main loop, and saves compiling that loop three times.
#pragma once

#include "core/scalar_ops.h"
#include "winnow/dtype.h"

namespace winnow {

inline __device__ float widen(uint16_t bits, DType type) {
  return type == DType::kFloat16 ? float(bits_as<Half>(bits)) : float(bits_as<BFloat16>(bits));
}

inline __device__ float load_real(const void* reals, DType type, int64_t at) {
  if (type == DType::kFloat32) return static_cast<const float*>(reals)[at];
  return widen(static_cast<const uint16_t*>(reals)[at], type);
}

// `at` is a multiple of 4, in an aligned buffer.
inline __device__ void load_four_reals(const void* reals, DType type, int64_t at, float (&to)[4]) {
  if (type == DType::kFloat32) {
    const float4 four = static_cast<const float4*>(reals)[at / 4];
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
  } else {
    const ushort4 four = static_cast<const ushort4*>(reals)[at / 4];
    to[0] = widen(four.x, type), to[1] = widen(four.y, type);
    to[2] = widen(four.z, type), to[3] = widen(four.w, type);
  }
}

inline __device__ void store_real(float value, void* reals, DType type, int64_t at) {
  if (type == DType::kFloat32) {
    static_cast<float*>(reals)[at] = scalar::apply<ScalarOp::kCast, float>({}, value);
  } else {
    static_cast<uint16_t*>(reals)[at] =
        type == DType::kFloat16 ? Half(value).bits : BFloat16(value).bits;
  }
}

}  // namespace winnow
