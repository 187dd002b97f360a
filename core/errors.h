// Builds the public error types from format strings.
#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <span>

#include "winnow/error.h"
#include "winnow/tensor.h"

namespace winnow {

using std::int32_t;
using std::int64_t;
using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

// As in `throw error<InvalidModel>("opset {} is unknown", opset)`.
template <typename Kind, typename... Args>
[[nodiscard]] Kind error(fmt::format_string<Args...> format, Args&&... args) {
  return Kind(fmt::vformat(format.get(), fmt::make_format_args(args...)));
}

// The usual error of an op or a kernel. The executor adds the node and the op.
template <typename... Args>
[[nodiscard]] InvalidArgument invalid(fmt::format_string<Args...> format, Args&&... args) {
  return error<InvalidArgument, Args...>(format, static_cast<Args&&>(args)...);
}

// Lets fmt print a DType.
inline std::string_view format_as(DType type) { return dtype_name(type); }

// Size arithmetic that throws LimitExceeded where it would overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);

// Maps an axis in [-rank, rank) to [0, rank), and throws on any other.
int normalize_axis(int64_t axis, int64_t rank);

}  // namespace winnow
