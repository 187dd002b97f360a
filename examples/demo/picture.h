#pragma once

#include <array>
#include <span>
#include <string>

namespace scene {

struct Detection {
  int label;
  float score;
  std::array<float, 4> corners;  // Left, top, right, bottom.
};

// An SVG picture: the candidates with a good score as faint boxes, and the detections over them.
std::string draw(std::span<const float> head, std::span<const Detection> detections);

}  // namespace scene
