// The arithmetic of drawing a token. Shared with kernels, and spelled in ONNX by the recipe.
//
// A token's weight is an integer, made by correctly rounded steps alone. Sums of weights are thus
// exact in any order, and a token depends neither on the device nor on how a row is shared out.
#pragma once

#include "core/float_key.h"
#include "core/scalar_ops.h"

namespace winnow {

// The best token weighs 2^kWeightBits.
inline constexpr int kWeightBits = 36;
inline constexpr uint64_t kPeakWeight = uint64_t{1} << kWeightBits;

// A weight that has been halved this often is 0.
inline constexpr float kMaxHalvings = kWeightBits + 1;

// Adding this and taking it away rounds to steps of 2^-20. Each such step lowers the polynomial by
// more than its rounding errors, so a lesser logit never weighs more.
inline constexpr float kHalvingsRounder = 8;

inline constexpr float kLog2OfE = 1.44269504f;
inline constexpr float kLowestFloat = -0x1.fffffep127f;
inline constexpr float kMinusInfinity = -__builtin_huge_valf();

// 2^-x for x in [0, 1), within a relative 3e-7: a minimax polynomial that is 1 at 0.
template <typename Real>
WINNOW_HOST_DEVICE Real halve(const Real& x) {
  const Real high = (x * -0.0009449541f + 0.009205912f) * x + -0.055297446f;
  return ((high * x + 0.24018016f) * x + -0.6931437f) * x + 1.0f;
}

// Turns a row's logits into weights. All are 0 where its best is NaN or -infinity.
class Weigher {
 public:
  WINNOW_HOST_DEVICE Weigher(uint32_t peak_key, float temperature)
      : peak_(peak_key == kLastKey ? kLowestFloat : value_of_key(peak_key)),
        rate_(kLog2OfE / temperature) {}

  // How often the best token's weight is halved to give this one's.
  WINNOW_HOST_DEVICE float halvings(float logit) const {
    const float exact = logit == peak_ ? 0 : (peak_ - logit) * rate_;
    return (exact < kMaxHalvings ? exact : kMaxHalvings) + kHalvingsRounder - kHalvingsRounder;
  }

  // The weight is the whole part of this.
  WINNOW_HOST_DEVICE static float real_weight(float halvings) {
    const int whole = static_cast<int>(halvings);
    return halve(halvings - float(whole)) *
           bits_as<float>((kExponentBias + kWeightBits - whole) << kFractionBits);
  }

  WINNOW_HOST_DEVICE uint64_t weight(float logit) const {
    return static_cast<int64_t>(real_weight(halvings(logit)));
  }

  // A key that all tokens reach which weigh at least `least`, and few others. `least` is not 0.
  WINNOW_HOST_DEVICE uint32_t bound_for(uint64_t least) const {
    const int exponent = (bits_as<int>(float(least)) >> kFractionBits) - kExponentBias;
    const uint32_t key = descending_key(peak_ - (kMaxHalvings - float(exponent)) / rate_);
    return key != kLastKey && weight(value_of_key(key + 1)) < least ? key : kLastKey;
  }

  // For a temperature of 1. `log_total` is log_of_mass() of the whole row.
  WINNOW_HOST_DEVICE float log_probability(float logit, double log_total) const {
    const double below_peak = logit == peak_ ? 0 : double(logit) - double(peak_);
    return scalar::apply<ScalarOp::kCast, float>({}, below_peak - log_total);
  }

 private:
  static constexpr int kExponentBias = 127, kFractionBits = 23;

  float peak_;
  float rate_;
};

// The natural logarithm of mass / kPeakWeight, and NaN for no mass. It sums the series of atanh,
// since the devices' own logarithms differ in their last bits.
WINNOW_HOST_DEVICE double log_of_mass(uint64_t mass) {
  constexpr int kLastPower = 23;
  constexpr double kLogOfTwo = 0.69314718055994530942;
  if (mass == 0) return __builtin_nan("");
  double rest = double(mass) / double(kPeakWeight);
  int doublings = 0;
  for (; rest >= 2; rest *= 0.5) ++doublings;
  const double z = (rest - 1) / (rest + 1);
  double series = 0;
  for (int power = kLastPower; power > 0; power -= 2) series = series * (z * z) + 2.0 / power;
  return doublings * kLogOfTwo + z * series;
}

// Histograms of a row have this many bins, of equal ranges of halvings.
inline constexpr int kWeightBins = 2048;

WINNOW_HOST_DEVICE int weight_bin(float halvings) {
  constexpr int kBinsPerHalving = (kWeightBins - 1) / (kWeightBits + 1);
  return static_cast<int>(halvings * kBinsPerHalving);
}

// Entries sort as tokens rank: by falling logit, and equal ones by rising token.
WINNOW_HOST_DEVICE uint64_t entry_of(uint32_t key, int token) {
  return uint64_t{key} << 32 | uint32_t(token);
}
WINNOW_HOST_DEVICE int token_of(uint64_t entry) { return static_cast<int>(uint32_t(entry)); }
WINNOW_HOST_DEVICE float logit_of(uint64_t entry) { return value_of_key(entry >> 32); }

// Some of the best tokens: how many, and the sum of their weights.
struct Tally {
  int count = 0;
  uint64_t mass = 0;

  WINNOW_HOST_DEVICE Tally operator+(const Tally& other) const {
    return {count + other.count, mass + other.mass};
  }

  // One field of a goal is 0.
  WINNOW_HOST_DEVICE bool reaches(const Tally& goal) const {
    return count >= goal.count && mass >= goal.mass;
  }
};

// A token, and the mass of it and all better ones.
struct RankedToken {
  uint64_t entry;
  uint64_t mass_through;
};

// The first of [0, count) for which `holds` does. It must hold for the last.
template <typename Predicate>
WINNOW_HOST_DEVICE int first_where(int count, const Predicate& holds) {
  int low = 0;
  for (int high = count - 1; low < high;) {
    const int middle = (low + high) / 2;
    if (holds(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

// Clamped to [0, 1], and 0 for NaN.
WINNOW_HOST_DEVICE double as_fraction(double x) { return x > 0 ? (x < 1 ? x : 1) : 0; }

WINNOW_HOST_DEVICE uint64_t portion(double fraction, uint64_t mass) {
  return static_cast<int64_t>(as_fraction(fraction) * double(static_cast<int64_t>(mass)));
}

// SplitMix64 (Steele, Lea and Flood, 2014), with the finaliser of Stafford's variant 13.
namespace splitmix {

inline constexpr uint64_t kGamma = 0x9e3779b97f4a7c15;
inline constexpr uint64_t kFirstFactor = 0xbf58476d1ce4e5b9, kSecondFactor = 0x94d049bb133111eb;
inline constexpr int kFirstShift = 30, kSecondShift = 27, kLastShift = 31;
inline constexpr int kSpareBits = 11;  // Of 64, those that a double cannot hold.
inline constexpr double kUnit = 0x1p-53;

WINNOW_HOST_DEVICE uint64_t mix(uint64_t z) {
  z = (z ^ z >> kFirstShift) * kFirstFactor;
  z = (z ^ z >> kSecondShift) * kSecondFactor;
  return z ^ z >> kLastShift;
}

}  // namespace splitmix

// Number `offset` of the seed's stream. The seed is mixed first, so that no stream is another's
// shifted by a few places.
WINNOW_HOST_DEVICE double seeded_uniform(uint64_t seed, uint64_t offset) {
  using namespace splitmix;
  return double(mix(mix(seed) + (offset + 1) * kGamma) >> kSpareBits) * kUnit;
}

struct DrawGoals {
  int top_k;  // 0 where all tokens compete.
  float top_p;
  double uniform;

  // Where all compete, their mass.
  uint64_t total;

  // The mass of the tokens that min-p keeps, among at least the top k.
  uint64_t likely;
};

struct Draw {
  int token;
  float probability;
};

// `find(goal)` gives the first token with which the tally of the best reaches `goal`. It is called
// in one place, since a kernel inlines much code there.
template <typename Find>
WINNOW_HOST_DEVICE Draw draw_token(const DrawGoals& goals, const Weigher& weigher, Find&& find) {
  enum Step : uint8_t { kCutAtK, kCutAtP, kPick };
  uint64_t kept = goals.total;
  for (int step = goals.top_k > 0 ? kCutAtK : kCutAtP;; ++step) {
    Tally goal{.count = 1};
    if (step == kCutAtK) {
      goal.count = goals.top_k;
    } else if (step == kCutAtP) {
      const uint64_t dropped = portion(1 - as_fraction(goals.top_p), kept);
      if (dropped == 0) continue;
      if (dropped < kept) goal = {.mass = kept - dropped};
    } else {
      if (goals.likely < kept) kept = goals.likely;
      const uint64_t passed = portion(goals.uniform, kept);
      if (kept > 0) goal = {.mass = passed < kept ? passed + 1 : kept};
    }
    const RankedToken found = find(goal);
    if (step == kPick) {
      const double share = double(weigher.weight(logit_of(found.entry))) / double(kept);
      return {token_of(found.entry), scalar::apply<ScalarOp::kCast, float>({}, share)};
    }
    kept = found.mass_through;
  }
}

}  // namespace winnow
