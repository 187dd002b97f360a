// Sorts boxes by the Morton code of their centres. The grid takes its origin and its scale from the
// medians of a sample, so that it suits any units and a few odd boxes do not matter.
#include "cpu_kernels/tuned/nms_order.h"

#include <algorithm>
#include <array>
#include <bit>

#include "cpu_kernels/tuned/sort.h"

namespace winnow {
namespace {

// The grid along one axis.
class Axis {
 public:
  Axis(std::span<const Box> boxes, float Box::* low, float Box::* high, int bits)
      : low_(low), high_(high), half_cells_(static_cast<float>(1 << (bits - 1))) {
    std::array<float, kSamples> starts{}, sizes{};
    int count = 0;
    for (size_t i = 0; i < kSamples; ++i) {
      const Box& box = boxes[i * boxes.size() / kSamples];
      if (box.*low >= box.*high) continue;
      starts[count] = box.*low;
      sizes[count++] = box.*high - box.*low;
    }
    const auto median = [&](std::array<float, kSamples>& values) {
      std::nth_element(values.begin(), values.begin() + count / 2, values.begin() + count);
      return values[count / 2];
    };
    origin_ = median(starts);
    usual_size_ = count > 0 ? median(sizes) : 1;
    cells_per_unit_ = kCellsPerBox / usual_size_;
  }

  uint32_t cell(const Box& box) const {
    const float place = (box.*low_ / 2 + box.*high_ / 2 - origin_) * cells_per_unit_ + half_cells_;
    return static_cast<uint32_t>(place > 0 ? std::min(place, 2 * half_cells_ - 1) : 0);
  }

  bool is_outsize(const Box& box) const { return box.*high_ - box.*low_ > kOutsize * usual_size_; }

 private:
  static constexpr size_t kSamples = 31;
  static constexpr float kCellsPerBox = 8;
  static constexpr float kOutsize = 8;

  float Box::* low_;
  float Box::* high_;
  float half_cells_;
  float origin_;
  float usual_size_;
  float cells_per_unit_;
};

// Puts a zero above each bit.
uint64_t spread_bits(uint64_t bits) {
  bits = (bits | bits << 16) & 0x0000ffff0000ffff;
  bits = (bits | bits << 8) & 0x00ff00ff00ff00ff;
  bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0f;
  bits = (bits | bits << 2) & 0x3333333333333333;
  return (bits | bits << 1) & 0x5555555555555555;
}

}  // namespace

void order_by_position(std::span<const Box> boxes, std::span<uint64_t> order) {
  if (boxes.empty()) return;
  constexpr int kFloatBits = 24;
  const int place_bits = std::bit_width(boxes.size());
  const int axis_bits = std::min((63 - place_bits) / 2, kFloatBits);
  const Axis x(boxes, &Box::left, &Box::right, axis_bits),
      y(boxes, &Box::top, &Box::bottom, axis_bits);
  for (size_t at = 0; at < boxes.size(); ++at) {
    const Box& box = boxes[at];
    // Boxes far larger than most come last, where they widen no hull of small ones.
    const uint64_t is_outsize = x.is_outsize(box) || y.is_outsize(box);
    const uint64_t code = spread_bits(x.cell(box)) << 1 | spread_bits(y.cell(box));
    order[at] = is_outsize << 63 | code << place_bits | at;
  }
  sort_ascending(order);
  for (uint64_t& entry : order) entry &= (uint64_t{1} << place_bits) - 1;
}

}  // namespace winnow
