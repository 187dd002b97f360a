#pragma once

#include <cstdint>

namespace winnow {

// A function that a recurrent layer applies to its gates, or a convolution to its result.
struct Activation {
  enum class Kind : std::uint8_t {
    kNone,
    kRelu,
    kTanh,
    kSigmoid,
    kAffine,
    kLeakyRelu,
    kThresholdedRelu,
    kScaledTanh,
    kHardSigmoid,
    kHardSwish,
    kElu,
    kSoftsign,
    kSoftplus,
    kClip,  // To [alpha, beta].
  };

  Kind kind = Kind::kNone;
  float alpha = 0;
  float beta = 0;
};

}  // namespace winnow
