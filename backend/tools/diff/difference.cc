#include "backend/tools/diff/difference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/complex.h"
#include "core/dispatch.h"
#include "core/elements.h"
#include "cpu_kernels/reference/cast.h"

namespace winnow::diff {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

uint64_t bits_at(const Tensor& tensor, int64_t at) {
  const int size = dtype_size(tensor.type());
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char*>(tensor.data()) + at * size, size);
  return bits;
}

// Numbers a type's values in order, so that neighbours are 1 apart.
uint64_t ordinal(uint64_t bits, DType type) {
  if (is_signed_integer(type)) return bits ^ uint64_t{1} << (8 * dtype_size(type) - 1);
  if (!is_floating(type) || type == DType::kFloat8E8M0) return bits;
  const uint64_t sign = uint64_t{1} << (dtype_bits(type) - 1);
  return (bits & sign) != 0 ? sign - (bits ^ sign) : sign + bits;
}

Errors errors_between(double actual, double expected, uint64_t steps, DType type) {
  if (actual == expected && is_floating(type)) return {};
  if (std::isnan(actual) && std::isnan(expected)) return {};
  if (!std::isfinite(actual) || !std::isfinite(expected)) return {kInfinity, kInfinity, kInfinity};
  const auto ulps = static_cast<double>(steps);
  const double absolute = is_floating(type) ? std::abs(actual - expected) : ulps;
  return {absolute, absolute / std::abs(expected), ulps};
}

class Measurer {
 public:
  explicit Measurer(Difference& result) : result_(result) {}

  // `prefix` starts each index, to tell the tensors of a sequence apart.
  void add(const Tensor& actual, const Tensor& expected, const Extents& prefix) {
    result_.elements += actual.size();
    if (identical(actual, expected)) {
      result_.histogram[0] += actual.size();
      return;
    }
    const DType type = actual.type();
    const bool is_text = type == DType::kString;
    const std::vector<double> got = is_text ? std::vector<double>{} : reals_of(actual);
    const std::vector<double> wanted = is_text ? std::vector<double>{} : reals_of(expected);
    for (int64_t at = 0; at < actual.size(); ++at) {
      if (is_text ? actual.values<std::string>()[at] == expected.values<std::string>()[at]
                  : bits_at(actual, at) == bits_at(expected, at)) {
        ++result_.histogram[0];
        continue;
      }
      Errors errors{kInfinity, kInfinity, kInfinity};
      if (!is_text) {
        const uint64_t a = ordinal(bits_at(actual, at), type);
        const uint64_t b = ordinal(bits_at(expected, at), type);
        errors = errors_between(got[at], wanted[at], a > b ? a - b : b - a, type);
      }
      tally(errors);
      if (result_.tolerance && is_floating(type)) {
        raise_least(errors.absolute, std::abs(wanted[at]));
        if (is_close(got[at], wanted[at], *result_.tolerance)) continue;
      } else {
        result_.least = {kInfinity, kInfinity};
      }
      if (result_.failing++ == 0) result_.first = element(actual, expected, at, prefix, errors);
    }
  }

 private:
  void tally(const Errors& errors) {
    ++result_.unequal;
    for (const auto error : {&Errors::absolute, &Errors::relative, &Errors::ulps})
      result_.largest.*error = std::max(result_.largest.*error, errors.*error);
    std::size_t bin = kUlpBins.size() - 1;
    while (errors.ulps < static_cast<double>(kUlpBins[bin])) --bin;
    ++result_.histogram[bin];
  }

  void raise_least(double error, double magnitude) {
    Tolerance& least = result_.least;
    if (std::isinf(error)) least = {kInfinity, kInfinity};
    if (error == 0 || std::isinf(error)) return;
    const auto [relative, absolute] = *result_.tolerance;
    least.absolute = std::max(least.absolute, error - relative * magnitude);
    if (error > absolute) least.relative = std::max(least.relative, (error - absolute) / magnitude);
  }

  static Element element(const Tensor& actual, const Tensor& expected, int64_t at, Extents index,
                         const Errors& errors) {
    int64_t rest = at;
    for (const int64_t stride : strides_of(actual.extents())) {
      index.push_back(rest / stride);
      rest %= stride;
    }
    Element found{index, at, format_element(expected, at), format_element(actual, at), errors};
    if (found.actual == found.expected) {  // Two NaNs.
      found.actual += fmt::format(" ({:#x})", bits_at(actual, at));
      found.expected += fmt::format(" ({:#x})", bits_at(expected, at));
    }
    return found;
  }

  Difference& result_;
};

}  // namespace

Difference measure(const Value& actual, const Value& expected, std::optional<Tolerance> tolerance) {
  const std::vector<Tensor> got = tensors_in(actual), wanted = tensors_in(expected);
  const auto is_real = [](const Tensor& tensor) { return is_floating(tensor.type()); };
  Difference result;
  if (std::any_of(wanted.begin(), wanted.end(), is_real)) result.tolerance = tolerance;
  if (actual.kind() != expected.kind() || got.size() != wanted.size()) {
    result.problem = fmt::format("got {}, expected {}", describe(actual), describe(expected));
    return result;
  }
  Measurer measurer(result);
  for (int64_t i = 0; i < std::ssize(got); ++i) {
    const bool alone = actual.kind() == ValueKind::kTensor;
    if (got[i].type() != wanted[i].type() || got[i].extents() != wanted[i].extents()) {
      result.problem =
          fmt::format("{}got {}, expected {}", alone ? "" : fmt::format("tensor {}: ", i),
                      describe(alone ? actual : got[i]), describe(alone ? expected : wanted[i]));
      break;
    }
    measurer.add(got[i], wanted[i], alone ? Extents{} : Extents{i});
  }
  return result;
}

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (!std::isfinite(expected) || !std::isfinite(actual)) return actual == expected;
  return std::abs(actual - expected) <=
         tolerance.absolute + tolerance.relative * std::abs(expected);
}

std::vector<Tensor> tensors_in(const Value& value) {
  std::vector<Tensor> tensors;
  if (value.kind() == ValueKind::kMap) return {value.map().keys, value.map().values};
  if (value.kind() == ValueKind::kSequence)
    for (const Value& item : value.sequence().items)
      for (Tensor& tensor : tensors_in(item)) tensors.push_back(std::move(tensor));
  if (value.kind() != ValueKind::kTensor) return tensors;
  const Tensor& tensor = value.tensor();
  return {is_complex(tensor.type()) ? complex_parts(tensor) : tensor};
}

std::vector<double> reals_of(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  read_reals(tensor, 0, values);
  return values;
}

}  // namespace winnow::diff
