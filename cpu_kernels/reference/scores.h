// What linear models, SVMs and trees do with one sample's scores.
#pragma once

#include <span>

#include "core/portable.h"

namespace winnow {

// Numbered as in TreeEnsemble's post_transform.
enum class ScoreTransform : uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

void transform_scores(ScoreTransform transform, std::span<double> scores);

double logistic(double x);

// The position of the first greatest score, compared as the floats that a classifier puts out, so
// that rounding in a sum does not break a tie.
int64_t best_score(std::span<const double> scores);

double dot(std::span<const float> weights, std::span<const double> features);

}  // namespace winnow
