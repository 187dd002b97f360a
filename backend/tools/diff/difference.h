// How far one value is from another.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "core/errors.h"
#include "winnow/compare.h"

namespace winnow::diff {

// The least distance, in units in the last place, that each bin of a histogram holds.
inline constexpr std::array<uint64_t, 7> kUlpBins = {0, 1, 2, 4, 16, 256, 65536};

// Infinite where only one side is finite. For integers, `ulps` is their distance.
struct Errors {
  double absolute = 0;
  double relative = 0;
  double ulps = 0;
};

struct Element {
  Extents index;
  int64_t position = 0;
  std::string expected;
  std::string actual;
  Errors errors;
};

struct Difference {
  // Set where elements tell nothing, as when the shapes differ.
  std::string problem;

  // None where bits were compared.
  std::optional<Tolerance> tolerance;

  int64_t elements = 0;
  int64_t unequal = 0;
  int64_t failing = 0;
  std::optional<Element> first;  // The first that fails.
  Errors largest;
  std::array<int64_t, kUlpBins.size()> histogram{};

  // The least of each tolerance that passes, with the other as it is.
  Tolerance least;

  bool passed() const { return problem.empty() && failing == 0; }
  bool exact() const { return problem.empty() && unequal == 0; }
};

// The tolerance applies to real and complex numbers only.
Difference measure(const Value& actual, const Value& expected, std::optional<Tolerance> tolerance);

bool is_close(double actual, double expected, Tolerance tolerance);

// The tensors in a value, in order. Complex numbers are split into their parts.
std::vector<Tensor> tensors_in(const Value& value);

// The elements of a tensor of real numbers or bools.
std::vector<double> reals_of(const Tensor& tensor);

}  // namespace winnow::diff
