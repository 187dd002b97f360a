#include "cpu_kernels/reference/forest.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/errors.h"
#include "core/fault.h"

namespace winnow {
namespace {

bool passes(const Forest& forest, const Forest::Branch& branch, double value) {
  if (std::isnan(value)) return branch.nan_passes || branch.test == Forest::Test::kUnequal;
  switch (branch.test) {
    case Forest::Test::kAtMost:
      return value <= branch.threshold;
    case Forest::Test::kBelow:
      return value < branch.threshold;
    case Forest::Test::kAtLeast:
      return value >= branch.threshold;
    case Forest::Test::kAbove:
      return value > branch.threshold;
    case Forest::Test::kEqual:
      return value == branch.threshold;
    case Forest::Test::kUnequal:
      return value != branch.threshold;
    case Forest::Test::kMember:
      break;
  }
  const std::vector<double>& members = forest.member_sets[branch.members];
  return std::binary_search(members.begin(), members.end(), value);
}

const std::vector<Forest::Weight>& reach_leaf(const Forest& forest, Forest::Link link,
                                              std::span<const double> sample) {
  while (link >= 0) {
    const Forest::Branch& branch = forest.branches[link];
    link = passes(forest, branch, sample[branch.feature]) ? branch.passed : branch.failed;
  }
  return forest.leaves[~link];
}

void expect_link(const Forest& forest, Forest::Link link) {
  if (link >= std::ssize(forest.branches))
    throw invalid("a tree refers to node {} of {}", link, forest.branches.size());
  if (~link >= std::ssize(forest.leaves))
    throw invalid("a tree refers to leaf {} of {}", ~link, forest.leaves.size());
}

// Removes branches that nothing leads to, for as long as there are any. Only cycles can remain.
void expect_no_cycle(const std::vector<Forest::Branch>& branches) {
  std::vector<int64_t> parents(branches.size());
  for (const Forest::Branch& branch : branches)
    for (const Forest::Link link : {branch.passed, branch.failed})
      if (link >= 0) ++parents[link];
  std::vector<int64_t> removed;
  for (int64_t i = 0; i < std::ssize(branches); ++i)
    if (parents[i] == 0) removed.push_back(i);
  for (std::size_t next = 0; next < removed.size(); ++next)
    for (const Forest::Link link : {branches[removed[next]].passed, branches[removed[next]].failed})
      if (link >= 0 && --parents[link] == 0) removed.push_back(link);
  if (removed.size() != branches.size()) throw invalid("the nodes of a tree form a cycle");
}

}  // namespace

int64_t Forest::validate() const {
  int64_t features = 0;
  for (const Link root : roots) expect_link(*this, root);
  for (const Branch& branch : branches) {
    expect_link(*this, branch.passed);
    expect_link(*this, branch.failed);
    if (branch.feature < 0) throw invalid("a tree tests feature {}", branch.feature);
    features = std::max(features, checked_add(branch.feature, 1));
  }
  for (const std::vector<Weight>& leaf : leaves)
    for (const Weight& weight : leaf)
      if (!in_range(weight.target, targets))
        throw invalid("a leaf adds to target {} of {}", weight.target, targets);
  expect_no_cycle(branches);
  return features;
}

void Forest::score(std::span<const double> sample, std::span<double> scores) const {
  // fmin and fmax pass over NaN, so that can mark a target with no weight yet.
  const bool adds = aggregate == Aggregate::kSum || aggregate == Aggregate::kAverage;
  std::fill(scores.begin(), scores.end(), adds ? 0 : std::numeric_limits<double>::quiet_NaN());
  for (const Link root : roots) {
    for (const auto [target, value] : reach_leaf(*this, root, sample)) {
      double& score = scores[target];
      score = adds                           ? score + value
              : aggregate == Aggregate::kMin ? std::fmin(score, value)
                                             : std::fmax(score, value);
    }
  }
  for (double& score : scores) {
    if (!adds && std::isnan(score)) score = 0;
    if (aggregate == Aggregate::kAverage && !roots.empty()) score /= std::ssize(roots);
  }
}

}  // namespace winnow
