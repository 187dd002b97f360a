#include "cpu_kernels/reference/svm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu_kernels/reference/scores.h"

namespace winnow {
namespace {

// Calls `visit(pair, i, j)` for each i < j.
template <typename Visitor>
void for_each_pair(int64_t classes, const Visitor& visit) {
  int64_t pair = 0;
  for (int64_t i = 0; i < classes; ++i)
    for (int64_t j = i + 1; j < classes; ++j) visit(pair++, i, j);
}

double squared_distance(std::span<const float> vector, std::span<const double> sample) {
  return std::inner_product(vector.begin(), vector.end(), sample.begin(), 0.0, std::plus(),
                            [](double a, double b) { return (a - b) * (a - b); });
}

// For each class t, (Qp)[t] - p'Qp. The probabilities p minimise p'Qp where all are zero.
std::vector<double> residuals(const std::vector<double>& q, std::span<const double> p) {
  std::vector<double> result;
  for (auto row = q.begin(); row != q.end(); row += std::ssize(p))
    result.push_back(std::inner_product(p.begin(), p.end(), row, 0.0));
  const double objective = std::inner_product(p.begin(), p.end(), result.begin(), 0.0);
  for (double& residual : result) residual -= objective;
  return result;
}

}  // namespace

std::vector<double> SvmKernel::apply(std::span<const float> vectors, int64_t count,
                                     std::span<const double> sample) const {
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i) {
    const auto vector = vectors.subspan(i * sample.size(), sample.size());
    switch (kind) {
      case Kind::kLinear:
        values[i] = dot(vector, sample);
        break;
      case Kind::kPolynomial:
        values[i] = std::pow(gamma * dot(vector, sample) + bias, degree);
        break;
      case Kind::kRadial:
        values[i] = std::exp(-gamma * squared_distance(vector, sample));
        break;
      case Kind::kSigmoid:
        values[i] = std::tanh(gamma * dot(vector, sample) + bias);
    }
  }
  return values;
}

std::vector<double> PairwiseSvm::decide(std::span<const double> sample) const {
  const int64_t count = class_starts.back();
  const std::vector<double> values = kernel.apply(vectors, count, sample);
  const auto weigh = [&](int64_t of_class, int64_t row) {
    const int64_t first = class_starts[of_class];
    const int64_t length = class_starts[of_class + 1] - first;
    return dot(coefficients.subspan(row * count + first, length),
               std::span(values).subspan(first, length));
  };
  std::vector<double> decisions;
  // A class has a row of coefficients against each other class, and none against itself.
  for_each_pair(classes(), [&](int64_t pair, int64_t i, int64_t j) {
    decisions.push_back(weigh(i, j - 1) + weigh(j, i) + intercepts[pair]);
  });
  return decisions;
}

int64_t PairwiseSvm::winner(std::span<const double> decisions) const {
  std::vector<double> votes(classes());
  for_each_pair(classes(),
                [&](int64_t pair, int64_t i, int64_t j) { ++votes[decisions[pair] > 0 ? i : j]; });
  return best_score(votes);
}

void couple_probabilities(std::span<const double> decisions, std::span<const float> slopes,
                          std::span<const float> offsets, std::span<double> probabilities) {
  // LIBSVM stops well short of convergence, so giving its answers takes its limits.
  constexpr double kLeastProbability = 1e-7;
  constexpr double kTolerance = 0.005;
  constexpr int kMaxSweeps = 100;

  const int64_t classes = std::ssize(probabilities);
  std::vector<double> q(classes * classes);
  for_each_pair(classes, [&](int64_t pair, int64_t i, int64_t j) {
    const double i_wins = std::clamp(logistic(-(decisions[pair] * slopes[pair] + offsets[pair])),
                                     kLeastProbability, 1 - kLeastProbability);
    const double j_wins = 1 - i_wins;
    q[i * classes + i] += j_wins * j_wins;
    q[j * classes + j] += i_wins * i_wins;
    q[i * classes + j] = q[j * classes + i] = -i_wins * j_wins;
  });

  std::fill(probabilities.begin(), probabilities.end(), 1.0 / classes);
  const auto is_small = [&](double residual) { return std::abs(residual) < kTolerance / classes; };
  for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
    const std::vector<double> left = residuals(q, probabilities);
    if (std::all_of(left.begin(), left.end(), is_small)) return;
    for (int64_t t = 0; t < classes; ++t) {
      const double change = -residuals(q, probabilities)[t] / q[t * classes + t];
      probabilities[t] += change;
      for (double& probability : probabilities) probability /= 1 + change;
    }
  }
}

}  // namespace winnow
