#include "winnow/compare.h"

#include <cmath>
#include <cstring>

#include "core/complex.h"
#include "core/dispatch.h"
#include "core/elements.h"
#include "core/errors.h"
#include "core/function_ref.h"

namespace winnow {
namespace {

Extents index_of(int64_t position, const Extents& extents) {
  Extents index = strides_of(extents);
  for (int64_t& entry : index) position %= std::exchange(entry, position / entry);
  return index;
}

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (!std::isfinite(expected))
    return std::isnan(expected) ? std::isnan(actual) : actual == expected;
  return std::abs(actual - expected) <=
         tolerance.absolute + tolerance.relative * std::abs(expected);
}

std::vector<int64_t> differing_positions(const Tensor& actual, const Tensor& expected,
                                         Tolerance tolerance) {
  std::vector<int64_t> positions;
  const auto collect = [&](FunctionRef<bool(int64_t)> matches) {
    for (int64_t at = 0; at < actual.size(); ++at)
      if (!matches(at)) positions.push_back(at);
  };
  if (is_one_of(FloatTypes{}, actual.type()) &&
      (tolerance.relative > 0 || tolerance.absolute > 0)) {
    const std::vector<double> got = to_doubles(actual), wanted = to_doubles(expected);
    collect([&](int64_t at) { return is_close(got[at], wanted[at], tolerance); });
  } else {
    collect([&](int64_t at) { return identical(actual.view({}, at), expected.view({}, at)); });
  }
  return positions;
}

std::optional<std::string> tensor_mismatch(const Tensor& actual, const Tensor& expected,
                                           Tolerance tolerance) {
  if (actual.type() != expected.type() || actual.extents() != expected.extents())
    return fmt::format("got {}, expected {}", describe(actual), describe(expected));
  if (identical(actual, expected)) return std::nullopt;
  if (is_complex(actual.type()))
    return tensor_mismatch(complex_parts(actual), complex_parts(expected), tolerance);
  const std::vector<int64_t> positions = differing_positions(actual, expected, tolerance);
  if (positions.empty()) return std::nullopt;
  const int64_t first = positions.front();
  return fmt::format("{} of {} elements differ; at {} got {}, expected {}", positions.size(),
                     actual.size(), to_string(index_of(first, actual.extents())),
                     format_element(actual, first), format_element(expected, first));
}

}  // namespace

std::optional<std::string> mismatch(const Value& actual, const Value& expected,
                                    Tolerance tolerance) {
  if (actual.kind() != expected.kind() ||
      (actual.kind() == ValueKind::kSequence &&
       actual.sequence().items.size() != expected.sequence().items.size()))
    return fmt::format("got {}, expected {}", describe(actual), describe(expected));
  switch (actual.kind()) {
    case ValueKind::kTensor:
      return tensor_mismatch(actual.tensor(), expected.tensor(), tolerance);
    case ValueKind::kMap:
      if (const auto keys = tensor_mismatch(actual.map().keys, expected.map().keys, {}))
        return "keys: " + *keys;
      return tensor_mismatch(actual.map().values, expected.map().values, tolerance);
    case ValueKind::kSequence:
      for (std::size_t i = 0; i < actual.sequence().items.size(); ++i)
        if (const auto item =
                mismatch(actual.sequence().items[i], expected.sequence().items[i], tolerance))
          return fmt::format("item {}: {}", i, *item);
      break;
    case ValueKind::kNone:
      break;
  }
  return std::nullopt;
}

std::string format_element(const Tensor& tensor, int64_t position) {
  const Tensor element = tensor.view({}, position);
  const DType type = element.type();
  if (type == DType::kString) return fmt::format("{:?}", element.values<std::string>()[0]);
  if (is_complex(type))
    return fmt::format("({}, {})", format_element(complex_parts(element), 0),
                       format_element(complex_parts(element), 1));
  if (is_one_of(NumberAndBoolTypes{}, type))
    return dispatch(NumberAndBoolTypes{}, type, [&]<typename T>() {
      return fmt::format("{}", static_cast<Wide<T>>(element.values<T>()[0]));
    });
  const int8_t byte = *static_cast<const int8_t*>(element.data());
  return is_floating(type) ? fmt::format("{:#04x}", static_cast<uint8_t>(byte))
                           : std::to_string(byte);
}

}  // namespace winnow
