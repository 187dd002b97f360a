// Turns a run-time DType into a C++ type:
//   dispatch(FloatTypes{}, x.type(), [&]<typename T>() { relu(x.values<T>()); });
#pragma once

#include <string>

#include "core/half.h"
#include "winnow/dtype.h"

namespace winnow {

template <>
inline constexpr DType kDTypeOf<Half> = DType::kFloat16;
template <>
inline constexpr DType kDTypeOf<BFloat16> = DType::kBFloat16;

template <typename... Ts>
struct Types {
  template <typename... More>
  constexpr Types<Ts..., More...> operator+(Types<More...>) const {
    return {};
  }
};

using FloatTypes = Types<float, double, Half, BFloat16>;
using SignedTypes = Types<int8_t, int16_t, int32_t, int64_t>;
using UnsignedTypes = Types<uint8_t, uint16_t, uint32_t, uint64_t>;
using IntegerTypes = decltype(SignedTypes{} + UnsignedTypes{});
using NumberTypes = decltype(FloatTypes{} + IntegerTypes{});
using NumberAndBoolTypes = decltype(NumberTypes{} + Types<bool>{});
using IndexTypes = Types<int32_t, int64_t>;

[[noreturn]] void throw_unsupported_type(DType type);

// Calls `visit.operator()<T>()` for the listed `T` that holds `type`, and throws if none does.
template <typename First, typename... Rest, typename Visitor>
decltype(auto) dispatch(Types<First, Rest...>, DType type, Visitor&& visit) {
  if constexpr (sizeof...(Rest) > 0) {
    if (type != kDTypeOf<First>) return dispatch(Types<Rest...>{}, type, visit);
  } else {
    if (type != kDTypeOf<First>) throw_unsupported_type(type);
  }
  return visit.template operator()<First>();
}

template <typename... Ts>
constexpr bool is_one_of(Types<Ts...>, DType type) {
  return ((type == kDTypeOf<Ts>) || ...);
}

// Stands for any element of 16 bytes, which need only be aligned to 8.
struct Bytes16 {
  uint64_t low, high;
};

// For host code that only moves elements: visits a type of the same size, or std::string.
template <typename Visitor>
decltype(auto) dispatch_storage(DType type, Visitor&& visit) {
  if (type == DType::kString) return visit.template operator()<std::string>();
  switch (dtype_size(type)) {
    case 1:
      return visit.template operator()<uint8_t>();
    case 2:
      return visit.template operator()<uint16_t>();
    case 4:
      return visit.template operator()<uint32_t>();
    case 8:
      return visit.template operator()<uint64_t>();
    case 16:
      return visit.template operator()<Bytes16>();
    default:
      throw_unsupported_type(type);
  }
}

// The type with ONNX's number `code`. Throws InvalidModel where there is none.
DType dtype_from_code(int64_t code);

// The bits that an element takes in a file.
int dtype_bits(DType type);

// Real floating-point types of any width.
bool is_floating(DType type);

}  // namespace winnow
