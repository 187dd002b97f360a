// Linear models and support vector machines, and the loop over samples that trees share.
#include <algorithm>

#include "backend/ops/ml.h"
#include "core/dispatch.h"
#include "core/elements.h"
#include "cpu_kernels/reference/svm.h"

namespace winnow {
namespace {

constexpr int64_t kSamplesPerTask = 16;

// Calls `score(sample, features, scores)`, and transforms the scores into the rows of `y`.
void score_samples(CpuCall& call, ScoreTransform transform, Tensor& y,
                   FunctionRef<void(int64_t, Features, Scores)> score) {
  const Tensor& x = call.input(0);
  const SampleShape shape = sample_shape(x);
  const int64_t width = y.extents().back();
  call.threads().parallel_for(shape.samples, kSamplesPerTask, [&](int64_t begin, int64_t end) {
    Scratch<double> row(call, width);
    for (int64_t sample = begin; sample < end; ++sample) {
      if (sample % kSamplesPerTask == 0) call.check_cancelled();
      score(sample, to_doubles(x.view({shape.features}, sample * shape.features)), row.span());
      transform_scores(transform, row.span());
      dispatch(FloatTypes{}, y.type(), [&]<typename T>() {
        std::transform(row.data(), row.data() + width, &y.mutable_values<T>()[sample * width],
                       [](Wide<T> value) { return T(value); });
      });
    }
  });
}

// One row of coefficients, and perhaps an intercept, for each score.
class LinearModel {
 public:
  LinearModel(const CpuCall& call, int64_t rows, std::span<const float> intercepts)
      : coefficients_(call.node().reals("coefficients")), intercepts_(intercepts) {
    expect_entries("coefficients", coefficients_.size(),
                   checked_mul(rows, sample_shape(call.input(0)).features));
  }

  void score(Features features, Scores scores) const {
    for (std::size_t row = 0; row < scores.size(); ++row)
      scores[row] = dot(coefficients_.subspan(row * features.size(), features.size()), features) +
                    (intercepts_.empty() ? 0 : intercepts_[row % intercepts_.size()]);
  }

 private:
  std::span<const float> coefficients_;
  std::span<const float> intercepts_;
};

Tensor class_labels(const Node& node) {
  return first_attribute(node, {"classlabels_strings", "classlabels_ints"});
}

void linear_regressor(CpuCall& call) {
  const Node& node = call.node();
  const int64_t targets = node.integer("targets");
  const std::vector<float>& intercepts = node.reals("intercepts");
  if (!intercepts.empty()) expect_entries("intercepts", intercepts.size(), targets);
  const LinearModel model(call, targets, intercepts);
  regress(call, DType::kFloat32, targets, post_transform(node),
          [&](Features features, Scores scores) { model.score(features, scores); });
}

// Two classes may share one row of coefficients, which scores the second.
void classify_linearly(CpuCall& call, std::span<const float> intercepts) {
  const Tensor labels = class_labels(call.node());
  const ScoreTransform transform = post_transform(call.node());
  const bool shares_row = labels.size() == 2 && std::ssize(call.node().reals("coefficients")) ==
                                                    sample_shape(call.input(0)).features;
  const int64_t rows = shares_row ? 1 : labels.size();
  if (intercepts.size() > 1) expect_entries("intercepts", intercepts.size(), rows);
  const LinearModel model(call, rows, intercepts);
  classify(call, labels, labels.size(), transform, [&](Features features, Scores scores) {
    model.score(features, scores.first(rows));
    if (!shares_row) return best_score(scores);
    const double margin = scores[0];
    score_two_classes(margin, transform == ScoreTransform::kNone, scores);
    return int64_t{margin > 0};
  });
}

void linear_classifier(CpuCall& call) { classify_linearly(call, call.node().reals("intercepts")); }

SvmKernel svm_kernel(const Node& node) {
  SvmKernel kernel{static_cast<SvmKernel::Kind>(
      choice_of("kernel_type", node.text("kernel_type"), {"LINEAR", "POLY", "RBF", "SIGMOID"}))};
  const std::vector<float>& parameters = node.reals("kernel_params");
  if (parameters.empty()) return kernel;
  expect_entries("kernel_params", parameters.size(), 3);
  return {kernel.kind, parameters[0], parameters[1], parameters[2]};
}

std::span<const float> support_vectors(const CpuCall& call, int64_t count) {
  const std::vector<float>& vectors = call.node().reals("support_vectors");
  expect_entries("support_vectors", vectors.size(),
                 checked_mul(count, sample_shape(call.input(0)).features));
  return vectors;
}

void svm_regressor(CpuCall& call) {
  const Node& node = call.node();
  const int64_t count = node.integer("n_supports");
  const std::vector<float>& coefficients = node.reals("coefficients");
  const std::vector<float>& rho = node.reals("rho");
  const SvmKernel kernel = svm_kernel(node);
  const bool one_class = node.flag("one_class");
  // With no support vectors, the coefficients weigh the features themselves.
  const auto vectors = count > 0 ? support_vectors(call, count) : std::span<const float>();
  expect_entries("coefficients", coefficients.size(),
                 count > 0 ? count : sample_shape(call.input(0)).features);
  expect_entries("rho", rho.size(), 1);
  regress(call, DType::kFloat32, 1, post_transform(node), [&](Features features, Scores scores) {
    const double value =
        rho.front() + (count > 0 ? dot(coefficients, kernel.apply(vectors, count, features))
                                 : dot(coefficients, features));
    scores[0] = !one_class ? value : value > 0 ? 1 : -1;
  });
}

PairwiseSvm pairwise_svm(const CpuCall& call, int64_t classes) {
  const Node& node = call.node();
  if (classes < 2) throw invalid("there must be two classes or more, not {}", classes);
  expect_entries("vectors_per_class", node.integers("vectors_per_class").size(), classes);
  PairwiseSvm svm{.kernel = svm_kernel(node),
                  .class_starts = {0},
                  .coefficients = node.reals("coefficients"),
                  .intercepts = node.reals("rho")};
  for (const int64_t count : node.integers("vectors_per_class")) {
    if (count < 0) throw invalid("a class has {} support vectors", count);
    svm.class_starts.push_back(checked_add(svm.class_starts.back(), count));
  }
  svm.vectors = support_vectors(call, svm.class_starts.back());
  expect_entries("coefficients", svm.coefficients.size(),
                 checked_mul(classes - 1, svm.class_starts.back()));
  expect_entries("rho", svm.intercepts.size(), classes * (classes - 1) / 2);
  return svm;
}

void svm_classifier(CpuCall& call) {
  const Node& node = call.node();
  if (node.reals("support_vectors").empty()) return classify_linearly(call, node.reals("rho"));
  const Tensor labels = class_labels(node);
  const PairwiseSvm svm = pairwise_svm(call, labels.size());
  const int64_t pairs = std::ssize(svm.intercepts);
  const std::vector<float>& slopes = node.reals("prob_a");
  const std::vector<float>& offsets = node.reals("prob_b");
  if (!slopes.empty()) expect_entries("prob_a", slopes.size(), pairs);
  expect_entries("prob_b", offsets.size(), std::ssize(slopes));
  const int64_t width = slopes.empty() && pairs > 1 ? pairs : labels.size();
  classify(call, labels, width, post_transform(node), [&](Features features, Scores scores) {
    const std::vector<double> decisions = svm.decide(features);
    if (!slopes.empty()) {
      couple_probabilities(decisions, slopes, offsets, scores);
    } else if (pairs == 1) {
      score_two_classes(decisions.front(), false, scores);
    } else {
      std::copy(decisions.begin(), decisions.end(), scores.begin());
    }
    return svm.winner(decisions);
  });
}

}  // namespace

void regress(CpuCall& call, DType type, int64_t width, ScoreTransform transform,
             FunctionRef<void(Features, Scores)> score) {
  if (width < 1) throw invalid("there must be a target, not {}", width);
  Tensor y = call.output(0, type, {sample_shape(call.input(0)).samples, width});
  score_samples(call, transform, y,
                [&](int64_t, Features features, Scores scores) { score(features, scores); });
}

void classify(CpuCall& call, const Tensor& labels, int64_t width, ScoreTransform transform,
              FunctionRef<int64_t(Features, Scores)> score) {
  if (labels.size() == 0) throw invalid("there are no class labels");
  const int64_t samples = sample_shape(call.input(0)).samples;
  Tensor chosen = call.output(0, labels.type(), {samples});
  Tensor z = call.output(1, DType::kFloat32, {samples, width});
  score_samples(call, transform, z, [&](int64_t sample, Features features, Scores scores) {
    copy_elements(labels, score(features, scores), chosen, sample, 1);
  });
}

ScoreTransform post_transform(const Node& node) {
  return static_cast<ScoreTransform>(
      choice_of("post_transform", node.text("post_transform"),
                {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

int64_t score_two_classes(double second, bool is_probability, Scores scores) {
  scores[1] = static_cast<float>(second);
  scores[0] = is_probability ? 1 - scores[1] : -scores[1];
  return best_score(scores);
}

void register_ml_models(OpTable& table) {
  table.add(ml_op("LinearRegressor", linear_regressor, rows::samples));
  table.add(ml_op("LinearClassifier", linear_classifier, rows::samples));
  table.add(ml_op("SVMRegressor", svm_regressor, rows::samples));
  table.add(ml_op("SVMClassifier", svm_classifier, rows::samples));
}

}  // namespace winnow
