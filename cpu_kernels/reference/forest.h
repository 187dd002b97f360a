// Ensembles of decision trees.
#pragma once

#include <span>
#include <vector>

#include "core/portable.h"

namespace winnow {

struct Forest {
  // Numbered as in TreeEnsemble's attributes.
  enum class Test : uint8_t { kAtMost, kBelow, kAtLeast, kAbove, kEqual, kUnequal, kMember };
  enum class Aggregate : uint8_t { kAverage, kSum, kMin, kMax };

  // A position in `branches`, or the complement of one in `leaves`.
  using Link = int64_t;

  struct Branch {
    Test test;
    bool nan_passes;
    int64_t feature;
    double threshold;
    Link passed;
    Link failed;
    int64_t members = 0;  // For kMember, a position in `member_sets`.
  };

  struct Weight {
    int64_t target;
    double value;
  };

  std::vector<Link> roots;
  std::vector<Branch> branches;
  std::vector<std::vector<Weight>> leaves;
  std::vector<std::vector<double>> member_sets;  // Each is sorted.
  int64_t targets = 0;
  Aggregate aggregate = Aggregate::kSum;

  // Throws InvalidArgument on a link or target out of range, a negative feature, or a cycle.
  // Returns how many features a sample needs.
  int64_t validate() const;

  // A target that no reached leaf names scores 0.
  void score(std::span<const double> sample, std::span<double> scores) const;
};

}  // namespace winnow
