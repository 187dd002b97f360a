#include "scene.h"

#include <random>

namespace scene {
namespace {

struct Object {
  int label;
  float score;
  std::array<float, 4> box;  // Centre and size.
};

// The cyclist overlaps the bicycle, which only suppression by class keeps.
constexpr std::array<Object, 5> kObjects = {{{0, 0.94F, {100, 150, 50, 130}},
                                             {1, 0.88F, {100, 170, 70, 110}},
                                             {2, 0.81F, {230, 200, 140, 80}},
                                             {0, 0.67F, {290, 90, 30, 90}},
                                             {3, 0.52F, {40, 270, 60, 40}}}};
constexpr int kBoxesPerObject = 30;

}  // namespace

winnow::Tensor detector_head() {
  winnow::Tensor head(winnow::DType::kFloat32, {1, kChannels, kCandidates});
  const auto at = [values = head.mutable_values<float>()](int channel, int candidate) -> float& {
    return values[channel * kCandidates + candidate];
  };
  std::minstd_rand generator;
  const auto between = [&](float low, float high) {
    return std::uniform_real_distribution(low, high)(generator);
  };

  for (int candidate = 0; candidate < kCandidates; ++candidate)
    for (int channel = 0; channel < kChannels; ++channel)
      at(channel, candidate) = channel < 4 ? between(10, kSide - 10) : between(0, 0.2F);

  int candidate = 0;
  for (const auto& [label, score, box] : kObjects) {
    for (int copy = 0; copy < kBoxesPerObject; ++copy, candidate += 13) {
      const bool is_best = copy == kBoxesPerObject / 2;
      for (int i = 0; i < 4; ++i) at(i, candidate) = box[i] + (is_best ? 0 : between(-2, 2));
      at(4 + label, candidate) = is_best ? score : score * between(0.5F, 0.95F);
    }
  }
  return head;
}

}  // namespace scene
