// A made-up street scene, as a YOLOv8 network would report it.
#pragma once

#include <winnow/tensor.h>

#include <array>

namespace scene {

inline constexpr std::array kClassNames = {"person", "bicycle", "car", "dog"};
inline constexpr int kClasses = kClassNames.size();
inline constexpr int kChannels = 4 + kClasses;
inline constexpr int kCandidates = 2100;
inline constexpr int kSide = 320;  // Of the image, in pixels.

// [1, kChannels, kCandidates]: many overlapping boxes around each object, among weak ones.
winnow::Tensor detector_head();

}  // namespace scene
