#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "winnow/export.h"

namespace winnow {

// An element type, numbered as in ONNX's TensorProto. In memory, types narrower than a byte take
// one byte each (the signed ones sign-extended), a bool is 0 or 1, and a string is a std::string.
enum class DType : std::uint8_t {
  kUndefined = 0,
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kString = 8,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
  kComplex64 = 14,
  kComplex128 = 15,
  kBFloat16 = 16,
  kFloat8E4M3FN = 17,
  kFloat8E4M3FNUZ = 18,
  kFloat8E5M2 = 19,
  kFloat8E5M2FNUZ = 20,
  kUint4 = 21,
  kInt4 = 22,
  kFloat4E2M1 = 23,
  kFloat8E8M0 = 24,
  kUint2 = 25,
  kInt2 = 26,
  kFloat6E2M3 = 27,
  kFloat6E3M2 = 28,
};

// ONNX's spelling, such as "float" or "int64".
WINNOW_API std::string_view dtype_name(DType type);

// The bytes that one element takes in memory.
WINNOW_API int dtype_size(DType type);

// The type that holds a C++ `T`.
template <typename T>
inline constexpr DType kDTypeOf = DType::kUndefined;
// clang-format off
template <> inline constexpr DType kDTypeOf<bool> = DType::kBool;
template <> inline constexpr DType kDTypeOf<std::int8_t> = DType::kInt8;
template <> inline constexpr DType kDTypeOf<std::int16_t> = DType::kInt16;
template <> inline constexpr DType kDTypeOf<std::int32_t> = DType::kInt32;
template <> inline constexpr DType kDTypeOf<std::int64_t> = DType::kInt64;
template <> inline constexpr DType kDTypeOf<std::uint8_t> = DType::kUint8;
template <> inline constexpr DType kDTypeOf<std::uint16_t> = DType::kUint16;
template <> inline constexpr DType kDTypeOf<std::uint32_t> = DType::kUint32;
template <> inline constexpr DType kDTypeOf<std::uint64_t> = DType::kUint64;
template <> inline constexpr DType kDTypeOf<float> = DType::kFloat32;
template <> inline constexpr DType kDTypeOf<double> = DType::kFloat64;
template <> inline constexpr DType kDTypeOf<std::string> = DType::kString;
// clang-format on

}  // namespace winnow
