#include "cpu_kernels/reference/scores.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

namespace winnow {
namespace {

void softmax(std::span<double> scores, bool keep_zeros) {
  constexpr double kZero = 1e-7;
  double greatest = -std::numeric_limits<double>::infinity();
  const auto is_left_out = [&](double score) { return keep_zeros && std::abs(score) <= kZero; };
  for (const double score : scores)
    if (!is_left_out(score)) greatest = std::max(greatest, score);
  for (double& score : scores) score = is_left_out(score) ? 0 : std::exp(score - greatest);
  const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  if (sum == 0) return;
  for (double& score : scores) score /= sum;
}

// The inverse of the normal distribution function, by Newton's method on its logarithm.
double probit(double probability) {
  constexpr int kSteps = 8;
  constexpr double kPeakDensity = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const double tail = std::min(probability, 1 - probability);
  double x = -std::sqrt(-2 * std::log(tail));
  for (int step = 0; step < kSteps && std::isfinite(x); ++step) {
    const double below = std::erfc(-x / std::numbers::sqrt2) / 2;
    x -= std::log(below / tail) * below / (kPeakDensity * std::exp(-x * x / 2));
  }
  return probability < 0.5 ? x : -x;
}

}  // namespace

void transform_scores(ScoreTransform transform, std::span<double> scores) {
  switch (transform) {
    case ScoreTransform::kNone:
      return;
    case ScoreTransform::kSoftmax:
    case ScoreTransform::kSoftmaxZero:
      return softmax(scores, transform == ScoreTransform::kSoftmaxZero);
    case ScoreTransform::kLogistic:
    case ScoreTransform::kProbit:
      std::transform(scores.begin(), scores.end(), scores.begin(),
                     transform == ScoreTransform::kLogistic ? logistic : probit);
  }
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

int64_t best_score(std::span<const double> scores) {
  return std::max_element(scores.begin(), scores.end(), [](float a, float b) { return a < b; }) -
         scores.begin();
}

double dot(std::span<const float> weights, std::span<const double> features) {
  return std::inner_product(weights.begin(), weights.end(), features.begin(), 0.0);
}

}  // namespace winnow
