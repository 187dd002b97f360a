#include "cpu_kernels/reference/cast.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/dispatch.h"
#include "core/errors.h"
#include "core/scalar_ops.h"

namespace winnow {
namespace {

template <typename To, typename From>
To convert(From value) {
  return scalar::apply<ScalarOp::kCast, To>({}, value);
}

bool is_sub_byte_integer(DType type) { return dtype_bits(type) < 8 && !is_floating(type); }

// The usual type that holds the same bytes.
DType storage_of(DType type) {
  if (!is_sub_byte_integer(type)) return type;
  return is_signed_integer(type) ? DType::kInt8 : DType::kUint8;
}

using DecodeTable = std::array<float, 256>;

template <DType kType>
const DecodeTable& decode_table() {
  static const DecodeTable table = [] {
    DecodeTable values{};
    for (std::size_t bits = 0; bits < values.size(); ++bits)
      values[bits] = decode_minifloat(kType, bits);
    return values;
  }();
  return table;
}

const DecodeTable& decode_table(DType type) {
  using enum DType;
  if (type == kFloat8E4M3FN) return decode_table<kFloat8E4M3FN>();
  if (type == kFloat8E4M3FNUZ) return decode_table<kFloat8E4M3FNUZ>();
  if (type == kFloat8E5M2) return decode_table<kFloat8E5M2>();
  if (type == kFloat8E5M2FNUZ) return decode_table<kFloat8E5M2FNUZ>();
  if (type == kFloat6E2M3) return decode_table<kFloat6E2M3>();
  if (type == kFloat6E3M2) return decode_table<kFloat6E3M2>();
  return type == kFloat8E8M0 ? decode_table<kFloat8E8M0>() : decode_table<kFloat4E2M1>();
}

// The shortest text that reads back as the same value.
std::string spell(const Tensor& from, int64_t at) {
  if (!is_floating(from.type())) {
    return dispatch(IntegerTypes{} + Types<bool>{}, storage_of(from.type()), [&]<typename T>() {
      return std::to_string(static_cast<const T*>(from.data())[at]);
    });
  }
  double value = 0;
  read_reals(from, at, {&value, 1});
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "INF" : "-INF";
  return from.type() == DType::kFloat64 ? fmt::format("{}", value)
                                        : fmt::format("{}", static_cast<float>(value));
}

std::string_view without_padding(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

template <typename T>
bool parse(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size();
}

void parse_element(const std::string& padded, Tensor& to, int64_t at, CastOptions options) {
  const std::string_view text = without_padding(padded);
  // A double would drop the low digits of a 64-bit integer.
  if (to.type() == DType::kInt64 && parse(text, to.mutable_values<int64_t>()[at])) return;
  if (to.type() == DType::kUint64 && parse(text, to.mutable_values<uint64_t>()[at])) return;
  double value = 0;
  if (!parse(text, value))
    throw invalid("string '{:.40}' at position {} is not a number that a double holds", padded, at);
  write_reals({&value, 1}, to, at, options);
}

void wrap_integers(const Tensor& from, Tensor& to) {
  auto* bytes = static_cast<uint8_t*>(to.mutable_data());
  dispatch(IntegerTypes{}, storage_of(from.type()), [&]<typename T>() {
    for (int64_t at = 0; at < from.size(); ++at)
      bytes[at] = wrap_to_sub_byte(to.type(), static_cast<const T*>(from.data())[at]);
  });
}

}  // namespace

bool is_signed_integer(DType type) {
  return is_one_of(SignedTypes{}, type) || type == DType::kInt4 || type == DType::kInt2;
}

uint8_t wrap_to_sub_byte(DType type, uint8_t bits) {
  const int spare = 8 - dtype_bits(type);
  const auto raised = static_cast<uint8_t>(bits << spare);
  return is_signed_integer(type) ? static_cast<int8_t>(raised) >> spare : raised >> spare;
}

void read_reals(const Tensor& from, int64_t first, std::span<double> values) {
  if (is_minifloat(from.type())) {
    const DecodeTable& table = decode_table(from.type());
    const auto* bytes = static_cast<const uint8_t*>(from.data()) + first;
    for (double& value : values) value = table[*bytes++];
    return;
  }
  dispatch(NumberAndBoolTypes{}, storage_of(from.type()), [&]<typename T>() {
    const T* elements = static_cast<const T*>(from.data()) + first;
    for (double& value : values) value = Wide<T>(*elements++);
  });
}

void write_reals(std::span<const double> values, Tensor& to, int64_t first, CastOptions options) {
  const DType type = to.type();
  if (is_minifloat(type) || is_sub_byte_integer(type)) {
    auto* bytes = static_cast<uint8_t*>(to.mutable_data()) + first;
    const bool floating = is_floating(type);
    for (const double value : values)
      *bytes++ = floating ? encode_minifloat(type, value, options)
                          : wrap_to_sub_byte(type, convert<int64_t>(value));
    return;
  }
  dispatch(NumberAndBoolTypes{}, type, [&]<typename T>() {
    T* elements = to.mutable_values<T>().data() + first;
    for (const double value : values) *elements++ = convert<T>(value);
  });
}

void cast_reference(const Tensor& from, Tensor& to, CastOptions options) {
  const int64_t count = from.size();
  if (to.type() == DType::kString) {
    for (int64_t at = 0; at < count; ++at) to.mutable_values<std::string>()[at] = spell(from, at);
  } else if (from.type() == DType::kString) {
    for (int64_t at = 0; at < count; ++at)
      parse_element(from.values<std::string>()[at], to, at, options);
  } else if (is_sub_byte_integer(to.type()) && is_one_of(IntegerTypes{}, from.type())) {
    wrap_integers(from, to);
  } else if (is_sub_byte_integer(from.type()) && is_one_of(UnsignedTypes{}, to.type())) {
    // Through a double, a negative value would saturate rather than wrap.
    dispatch(UnsignedTypes{}, to.type(), [&]<typename T>() {
      std::copy_n(static_cast<const int8_t*>(from.data()), count, to.mutable_values<T>().begin());
    });
  } else {
    std::array<double, 256> buffer;
    for (int64_t first = 0; first < count; first += std::ssize(buffer)) {
      const std::span<double> values(buffer.data(), std::min(std::ssize(buffer), count - first));
      read_reals(from, first, values);
      write_reals(values, to, first, options);
    }
  }
}

}  // namespace winnow
