#pragma once

#include <algorithm>
#include <cmath>

#include "core/plans/activation.h"

namespace winnow {

template <typename T>
T activate(const Activation& activation, T x) {
  using enum Activation::Kind;
  const T alpha = activation.alpha;
  const T beta = activation.beta;
  switch (activation.kind) {
    case kNone:
      break;
    case kRelu:
      return x < 0 ? 0 : x;
    case kTanh:
      return std::tanh(x);
    case kSigmoid:
      return 1 / (1 + std::exp(-x));
    case kAffine:
      return alpha * x + beta;
    case kLeakyRelu:
      return x < 0 ? alpha * x : x;
    case kThresholdedRelu:
      return x < alpha ? 0 : x;
    case kScaledTanh:
      return alpha * std::tanh(beta * x);
    case kHardSigmoid:
      return std::clamp<T>(alpha * x + beta, 0, 1);
    case kHardSwish:
      return x * std::clamp<T>(alpha * x + beta, 0, 1);
    case kElu:
      return x < 0 ? alpha * std::expm1(x) : x;
    case kSoftsign:
      return x / (1 + std::abs(x));
    case kSoftplus:
      return std::max<T>(x, 0) + std::log1p(std::exp(-std::abs(x)));
    case kClip:
      return std::min(std::max(x, alpha), beta);
  }
  return x;
}

}  // namespace winnow
