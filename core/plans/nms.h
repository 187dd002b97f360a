// NonMaxSuppression's plan, and the geometry that every kernel must compute in this one way.
#pragma once

#include "core/dim.h"

namespace winnow {

struct alignas(16) Box {
  float left, top, right, bottom;

  WINNOW_HOST_DEVICE float area() const { return (right - left) * (bottom - top); }
};

// Stands for any box with no area or with a NaN. It touches nothing.
WINNOW_HOST_DEVICE Box empty_box() {
  const auto infinity = bits_as<float>(0x7f800000);
  return {infinity, infinity, -infinity, -infinity};
}

WINNOW_HOST_DEVICE bool touch(const Box& a, const Box& b) {
  return (a.left < b.right) & (b.left < a.right) & (a.top < b.bottom) & (b.top < a.bottom);
}

// For boxes that touch. Each step rounds to fp32: the build forbids fused multiply-adds.
WINNOW_HOST_DEVICE float intersection_over_union(const Box& a, const Box& b) {
  const Box common = {a.left > b.left ? a.left : b.left, a.top > b.top ? a.top : b.top,
                      a.right < b.right ? a.right : b.right,
                      a.bottom < b.bottom ? a.bottom : b.bottom};
  return common.area() / (a.area() + b.area() - common.area());
}

struct NmsRule {
  float iou_threshold = 0;  // In [0, 1].
  float score_threshold = 0;
  bool has_score_threshold = false;
  bool center_point_box = false;

  // A NaN score is never a candidate.
  WINNOW_HOST_DEVICE bool admits(float score) const {
    return has_score_threshold ? score > score_threshold : score >= empty_box().right;
  }

  // From the four numbers that the model gives for a box.
  WINNOW_HOST_DEVICE Box decode(const float* numbers) const {
    const float a = numbers[0], b = numbers[1], c = numbers[2], d = numbers[3];
    const Box box = center_point_box
                        ? Box{a - c / 2, b - d / 2, a + c / 2, b + d / 2}
                        : Box{b < d ? b : d, a < c ? a : c, b < d ? d : b, a < c ? c : a};
    return box.left < box.right && box.top < box.bottom && box.area() > 0 ? box : empty_box();
  }

  WINNOW_HOST_DEVICE bool conflict(const Box& a, const Box& b) const {
    return touch(a, b) && intersection_over_union(a, b) > iou_threshold;
  }
};

// Boxes are [batches, boxes, 4] and scores [batches, classes, boxes]. The candidates of one batch
// and class are called a list.
struct NmsPlan {
  static constexpr int kBoxNumbers = 4;
  static constexpr int kColumns = 3;  // Of the result: batch, class and box.

  Dim batches;
  Dim classes;
  Dim boxes;
  Dim limit;  // For each list; in [0, boxes.capacity()].
  NmsRule rule;

  WINNOW_HOST_DEVICE int64_t most_lists() const { return batches.capacity() * classes.capacity(); }
  WINNOW_HOST_DEVICE int64_t most_selected() const { return most_lists() * limit.capacity(); }
};

}  // namespace winnow
