#include "picture.h"

#include <fmt/format.h>

#include "scene.h"

namespace scene {
namespace {

constexpr std::array<const char*, kClasses> kColours = {"#d1495b", "#00798c", "#30638e", "#b86e00"};
constexpr float kGoodScore = 0.25F;

std::string box(float left, float top, float width, float height, int label, const char* style) {
  return fmt::format(
      R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" stroke="{}" {}/>)"
      "\n",
      left, top, width, height, kColours.at(label), style);
}

}  // namespace

std::string draw(std::span<const float> head, std::span<const Detection> detections) {
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="640" height="640" viewBox="0 0 {0} {0}")"
      R"( fill="none" font-family="sans-serif" font-size="8">)"
      "\n"
      R"(<path d="M0 0H{0}V{0}H0z" fill="#f6f4ef"/>)"
      "\n",
      kSide);
  for (int candidate = 0; candidate < kCandidates; ++candidate) {
    const auto at = [&](int channel) { return head[channel * kCandidates + candidate]; };
    for (int label = 0; label < kClasses; ++label)
      if (at(4 + label) > kGoodScore)
        svg += box(at(0) - at(2) / 2, at(1) - at(3) / 2, at(2), at(3), label,
                   R"(stroke-width="0.3" opacity="0.3")");
  }
  for (const auto& [label, score, corners] : detections) {
    const auto [left, top, right, bottom] = corners;
    svg += box(left, top, right - left, bottom - top, label, R"(stroke-width="1.5")");
    svg += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" fill="{}">{} {:.2f}</text>)"
                       "\n",
                       left, top - 5, kColours.at(label), kClassNames.at(label), score);
  }
  return svg + "</svg>\n";
}

}  // namespace scene
