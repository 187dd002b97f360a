#include "backend/tools/diff/contract.h"

#include <algorithm>
#include <cmath>

#include "core/dispatch.h"

namespace winnow::diff {
namespace {

// By Rounding. `absolute` is a share of the value's scale.
constexpr Tolerance kDefaults[] = {{0, 0}, {1e-9, 1e-11}, {1e-3, 1e-5}, {1e-2, 1e-3}, {5e-2, 1e-2}};

// Anything as large is taken for a mask or for padding, which says nothing of the rest.
constexpr double kSentinel = 1e9;

// A sum that cancels keeps the error of its terms, so the bound must follow the whole tensor.
double scale_of(const Value& value) {
  double scale = 0;
  for (const Tensor& tensor : tensors_in(value)) {
    if (!is_floating(tensor.type())) continue;
    for (const double element : reals_of(tensor))
      if (std::abs(element) < kSentinel) scale = std::max(scale, std::abs(element));
  }
  return scale;
}

std::optional<double> given(const std::map<std::string, double>& by_name, const std::string& name) {
  auto found = by_name.find(name);
  if (found == by_name.end()) found = by_name.find("");
  return found == by_name.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace

Rounding precision_of(const Value& value) {
  Rounding coarsest = Rounding::kNone;
  for (const Tensor& tensor : tensors_in(value)) {
    const DType type = tensor.type();
    if (!is_floating(type)) continue;
    coarsest = std::max(coarsest, type == DType::kFloat64   ? Rounding::kFloat64
                                  : type == DType::kFloat32 ? Rounding::kFloat32
                                  : type == DType::kFloat16 ? Rounding::kFloat16
                                                            : Rounding::kCoarser);
  }
  return coarsest;
}

Tolerance tolerance_for(const std::string& name, const Value& expected, Rounding rounding,
                        const DiffOptions& options) {
  const Tolerance usual = kDefaults[static_cast<int>(std::max(rounding, precision_of(expected)))];
  const std::optional<double> absolute = given(options.absolute, name);
  return {.relative = given(options.relative, name).value_or(usual.relative),
          .absolute = absolute ? *absolute : usual.absolute * scale_of(expected)};
}

bool has_own_tolerance(const std::string& name, const DiffOptions& options) {
  return given(options.absolute, name) || given(options.relative, name);
}

}  // namespace winnow::diff
