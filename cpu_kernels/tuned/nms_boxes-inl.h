// The boxes that NonMaxSuppression has kept, held so that a candidate meets a vector of them at a
// time. Highway includes this once for each target.
#if defined(WINNOW_NMS_BOXES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef WINNOW_NMS_BOXES_INL_H
#undef WINNOW_NMS_BOXES_INL_H
#else
#define WINNOW_NMS_BOXES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/cpu_context.h"
#include "core/plans/nms.h"
#include "cpu_kernels/tuned/nms_order.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A box for each lane of a vector.
class BoxGroup {
 public:
  static int64_t lanes() { return hn::Lanes(Tag()); }
  static int64_t groups_for(int64_t boxes) { return ceil_div(boxes, lanes()); }

  // Sets a lane, and empties those after it.
  HWY_INLINE void set_last(int64_t lane, const Box& box) {
    const Tag d;
    const auto earlier = hn::FirstN(d, lane), up_to = hn::FirstN(d, lane + 1);
    // Whole vectors are stored, or the next load would wait for them.
    const auto put = [&](float* side, float value, float filler) HWY_ATTR {
      const auto added = hn::IfThenElse(up_to, hn::Set(d, value), hn::Set(d, filler));
      hn::Store(hn::IfThenElse(earlier, hn::Load(d, side), added), d, side);
    };
    const Box empty = empty_box();
    put(left, box.left, empty.left);
    put(top, box.top, empty.top);
    put(right, box.right, empty.right);
    put(bottom, box.bottom, empty.bottom);
  }

  // Makes a lane's box enclose another. Returns false if it did already.
  HWY_INLINE bool widen(int64_t lane, const Box& box) {
    if ((left[lane] <= box.left) & (top[lane] <= box.top) & (right[lane] >= box.right) &
        (bottom[lane] >= box.bottom))
      return false;
    left[lane] = std::min(left[lane], box.left);
    top[lane] = std::min(top[lane], box.top);
    right[lane] = std::max(right[lane], box.right);
    bottom[lane] = std::max(bottom[lane], box.bottom);
    return true;
  }

  // A bit for each lane.
  HWY_INLINE uint64_t touching(const Box& box) const {
    const Tag d;
    const auto across = hn::And(hn::Lt(hn::Load(d, left), hn::Set(d, box.right)),
                                hn::Gt(hn::Load(d, right), hn::Set(d, box.left)));
    const auto down = hn::And(hn::Lt(hn::Load(d, top), hn::Set(d, box.bottom)),
                              hn::Gt(hn::Load(d, bottom), hn::Set(d, box.top)));
    return hn::BitsFromMask(d, hn::And(across, down));
  }

  // NmsRule::conflict, step for step.
  HWY_INLINE bool conflicts(const Box& box, float iou_threshold) const {
    const Tag d;
    const auto lefts = hn::Load(d, left), tops = hn::Load(d, top);
    const auto rights = hn::Load(d, right), bottoms = hn::Load(d, bottom);
    const auto width =
        hn::Sub(hn::Min(rights, hn::Set(d, box.right)), hn::Max(lefts, hn::Set(d, box.left)));
    const auto height =
        hn::Sub(hn::Min(bottoms, hn::Set(d, box.bottom)), hn::Max(tops, hn::Set(d, box.top)));
    const auto touch = hn::Gt(hn::Min(width, height), hn::Zero(d));
    if (hn::AllFalse(d, touch)) return false;
    const auto common = hn::Mul(width, height);
    const auto areas = hn::Mul(hn::Sub(rights, lefts), hn::Sub(bottoms, tops));
    const auto iou = hn::Div(common, hn::Sub(hn::Add(areas, hn::Set(d, box.area())), common));
    return !hn::AllFalse(d, hn::And(touch, hn::Gt(iou, hn::Set(d, iou_threshold))));
  }

 private:
  using Tag = hn::ScalableTag<float>;
  static constexpr int kMaxLanes = hn::MaxLanes(Tag());

  HWY_ALIGN float left[kMaxLanes];
  float top[kMaxLanes];
  float right[kMaxLanes];
  float bottom[kMaxLanes];
};

// A list of `size` boxes, in groups that something else owns.
struct BoxList {
  BoxGroup* groups;
  int64_t size;

  HWY_INLINE void append(const Box& box) {
    groups[size / BoxGroup::lanes()].set_last(size % BoxGroup::lanes(), box);
    ++size;
  }

  HWY_INLINE bool conflicts(const Box& box, float iou_threshold) const {
    for (int64_t at = 0; at * BoxGroup::lanes() < size; ++at)
      if (groups[at].conflicts(box, iou_threshold)) return true;
    return false;
  }
};

// A bounding volume hierarchy for some of a given set of boxes. Its shape is fixed at the start, as
// in a packed R-tree (Kamel and Faloutsos, 1993): every box has a leaf, which it shares with its
// neighbours on a space-filling curve. A node's hull encloses only the boxes that have been added.
class BoxTree {
 public:
  BoxTree(std::span<const Box> boxes, CpuContext& context)
      : boxes_(boxes),
        leaf_count_(ceil_div(std::ssize(boxes), kLeafBoxes)),
        leaf_of_(context, std::ssize(boxes)),
        leaves_(context, leaf_count_),
        members_(context, leaf_count_ * BoxGroup::groups_for(kLeafBoxes)),
        hulls_(context, leaf_count_ + kMaxLevels) {
    Scratch<uint64_t> order(context, std::ssize(boxes));
    order_by_position(boxes, order.span());
    for (int64_t at = 0; at < std::ssize(boxes); ++at) leaf_of_[order[at]] = at / kLeafBoxes;
    for (int64_t leaf = 0; leaf < leaf_count_; ++leaf)
      leaves_[leaf] = {&members_[leaf * BoxGroup::groups_for(kLeafBoxes)], 0};

    BoxGroup* next = hulls_.data();
    roots_ = leaf_count_;
    do {
      levels_[height_++] = next;
      roots_ = BoxGroup::groups_for(roots_);
      for (const BoxGroup* end = next + roots_; next != end; ++next) next->set_last(0, empty_box());
    } while (roots_ > 1 && children() > 1);
  }

  // These two take a box's place in the set.

  HWY_INLINE void add(int64_t at) {
    const Box& box = boxes_[at];
    if (box.left > box.right) return;
    int64_t node = leaf_of_[at];
    leaves_[node].append(box);
    for (int level = 0; level < height_; ++level, node /= children())
      if (!levels_[level][node / children()].widen(node % children(), box)) break;
  }

  // Most boxes that are suppressed at all are so by one in their own leaf.
  HWY_INLINE bool conflicts(int64_t at, float iou_threshold) {
    const Query query{boxes_[at], iou_threshold, leaf_of_[at]};
    if (leaves_[query.own_leaf].conflicts(query.box, iou_threshold)) return true;
    for (int64_t root = 0; root < roots_; ++root)
      if (conflicts_below(height_ - 1, root, query)) return true;
    return false;
  }

 private:
  static constexpr int64_t kLeafBoxes = 64;
  static constexpr int kMaxLevels = 32;

  struct Query {
    Box box;
    float iou_threshold;
    int64_t own_leaf;
  };

  static int64_t children() { return BoxGroup::lanes(); }

  bool conflicts_below(int level, int64_t group, const Query& query) {
    for (uint64_t near = levels_[level][group].touching(query.box); near != 0; near &= near - 1) {
      const int64_t node = group * children() + std::countr_zero(near);
      if (level > 0
              ? conflicts_below(level - 1, node, query)
              : node != query.own_leaf && leaves_[node].conflicts(query.box, query.iou_threshold))
        return true;
    }
    return false;
  }

  std::span<const Box> boxes_;
  int64_t leaf_count_;
  Scratch<uint32_t> leaf_of_;
  Scratch<BoxList> leaves_;
  Scratch<BoxGroup> members_;
  Scratch<BoxGroup> hulls_;
  std::array<BoxGroup*, kMaxLevels> levels_{};  // The hulls of the leaves, then of their parents.
  int height_ = 0;
  int64_t roots_;  // The groups of the top level: one, wherever a vector has several lanes.
};

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
