// Support vector machines in LIBSVM's form.
#pragma once

#include <span>
#include <vector>

#include "core/portable.h"

namespace winnow {

struct SvmKernel {
  enum class Kind : uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };

  Kind kind = Kind::kLinear;
  double gamma = 0;
  double bias = 0;
  double degree = 0;

  // The kernel of the sample with each of `count` vectors, which are as long as it is.
  std::vector<double> apply(std::span<const float> vectors, int64_t count,
                            std::span<const double> sample) const;
};

// One decision for each pair of classes i < j, in lexical order. A positive one is a vote for i.
struct PairwiseSvm {
  SvmKernel kernel;
  std::span<const float> vectors;
  std::vector<int64_t> class_starts;    // Class i has vectors [class_starts[i], class_starts[i+1]).
  std::span<const float> coefficients;  // [classes - 1, vectors]
  std::span<const float> intercepts;    // [pairs]

  int64_t classes() const { return std::ssize(class_starts) - 1; }

  std::vector<double> decide(std::span<const double> sample) const;

  // The first class with the most votes.
  int64_t winner(std::span<const double> decisions) const;
};

// Class probabilities from pairwise decisions: Platt's sigmoids with the given slopes and offsets,
// coupled by the second method of Wu, Lin and Weng (2004).
void couple_probabilities(std::span<const double> decisions, std::span<const float> slopes,
                          std::span<const float> offsets, std::span<double> probabilities);

}  // namespace winnow
