// Threads take whole lists. A list is sorted only as far as it is needed, and each candidate meets
// the kept boxes a vector at a time.
#include "cpu_kernels/tuned/nms.h"

#include <algorithm>
#include <array>
#include <bit>

#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/prefetch.h"
#include "cpu_kernels/tuned/sort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/nms.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu_kernels/tuned/entries-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

using Maker = KeyMaker<uint32_t>;
using Entry = Maker::Entry;

// Boxes in groups of a vector's lanes, side by side. Empty boxes fill the last group. Once there
// are many, the first groups are ordered from left to right, and a candidate skips those whose
// hull, the box around them, it does not touch.
class KeptBoxes {
 public:
  KeptBoxes(int64_t most, CpuContext& context)
      : storage_(context, groups_for(most) + groups_for(groups_for(most))),
        groups_(storage_.data()),
        hulls_(groups_ + groups_for(most)) {}

  int64_t size() const { return size_; }
  void clear() { size_ = ordered_groups_ = 0; }

  HWY_INLINE void add(const Box& box) {
    const Tag d;
    Group& group = groups_[size_ / Maker::lanes()];
    const auto free = hn::Not(hn::FirstN(d, size_ % Maker::lanes()));
    const auto later = hn::Not(hn::FirstN(d, size_ % Maker::lanes() + 1));
    // Whole vectors are stored, or the next load would wait for them.
    const auto put = [&](float* side, float value, float filler) HWY_ATTR {
      const auto added = hn::IfThenElse(later, hn::Set(d, filler), hn::Set(d, value));
      hn::Store(hn::IfThenElse(free, added, hn::Load(d, side)), d, side);
    };
    const Box empty = empty_box();
    put(group.left, box.left, empty.left);
    put(group.top, box.top, empty.top);
    put(group.right, box.right, empty.right);
    put(group.bottom, box.bottom, empty.bottom);
    ++size_;
  }

  // Orders the boxes again, if enough have been added since the last time.
  void reorder(CpuContext& context) {
    const int64_t lanes = Maker::lanes(), groups = size_ / lanes;
    if (size_ < kMinOrdered || groups - ordered_groups_ < groups / kReorderShare) return;
    Scratch<Box> boxes(context, groups * lanes);
    Scratch<Entry> order(context, groups * lanes + Maker::kMaxLanes);
    const Maker maker(DType::kFloat32, /*largest=*/false);
    const Maker::Tag d;
    for (int64_t at = 0; at < groups; ++at) {
      const auto lefts = hn::BitCast(d, hn::Load(Tag(), groups_[at].left));
      Maker::append(maker.keys_of(lefts), hn::FirstN(d, lanes), at * lanes, &order[at * lanes]);
      for (int64_t lane = 0; lane < lanes; ++lane) boxes[at * lanes + lane] = groups_[at].get(lane);
    }
    sort_ascending(order.span().first(groups * lanes));
    for (int64_t at = 0; at < groups * lanes; ++at)
      groups_[at / lanes].set(at % lanes, boxes[uint32_t(order[at])]);
    for (int64_t at = 0; at < round_up(groups, lanes); ++at)
      hulls_[at / lanes].set(at % lanes, at < groups ? groups_[at].hull() : empty_box());
    ordered_groups_ = groups;
  }

  // Whether a box from about `first` on conflicts with this one.
  HWY_INLINE bool suppress(const Box& box, float iou_threshold, int64_t first) const {
    const int64_t lanes = Maker::lanes(), ordered = first == 0 ? ordered_groups_ : 0;
    for (int64_t at = 0; at < ordered; at += lanes)
      for (uint64_t near = hulls_[at / lanes].touching(box); near != 0; near &= near - 1)
        if (groups_[at + std::countr_zero(near)].conflicts(box, iou_threshold)) return true;
    for (int64_t at = std::max(first / lanes, ordered); at < groups_for(size_); ++at)
      if (groups_[at].conflicts(box, iou_threshold)) return true;
    return false;
  }

 private:
  using Tag = hn::ScalableTag<float>;

  static constexpr int64_t kMinOrdered = 512;
  static constexpr int64_t kReorderShare = 16;

  struct Group {
    HWY_ALIGN float left[Maker::kMaxLanes];
    float top[Maker::kMaxLanes];
    float right[Maker::kMaxLanes];
    float bottom[Maker::kMaxLanes];

    Box get(int64_t lane) const { return {left[lane], top[lane], right[lane], bottom[lane]}; }

    void set(int64_t lane, const Box& box) {
      left[lane] = box.left;
      top[lane] = box.top;
      right[lane] = box.right;
      bottom[lane] = box.bottom;
    }

    HWY_INLINE Box hull() const {
      const Tag d;
      return {hn::ReduceMin(d, hn::Load(d, left)), hn::ReduceMin(d, hn::Load(d, top)),
              hn::ReduceMax(d, hn::Load(d, right)), hn::ReduceMax(d, hn::Load(d, bottom))};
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
  };

  static int64_t groups_for(int64_t boxes) { return ceil_div(boxes, Maker::lanes()); }

  Scratch<Group> storage_;
  Group* groups_;
  Group* hulls_;
  int64_t size_ = 0;
  int64_t ordered_groups_ = 0;
};

// One thread's means to settle one list after another.
class Suppressor {
 public:
  Suppressor(const NmsPlan& plan, CpuContext& context)
      : rule_(plan.rule),
        length_(plan.boxes.value()),
        limit_(plan.limit.value()),
        context_(context),
        entries_(context, length_ + Maker::kMaxLanes),
        kept_(limit_, context) {}

  // Writes the indices of the boxes that the list keeps, and gives their number.
  int64_t settle(const float* boxes, const float* scores, uint32_t* winners) {
    kept_.clear();
    std::span<Entry> left = candidates(scores);
    for (int64_t round = std::max(2 * limit_, kMinRound); !left.empty() && kept_.size() < limit_;
         round *= 4) {
      const int64_t count = 2 * round < std::ssize(left) ? round : std::ssize(left);
      if (count < std::ssize(left)) move_least_to_front(left, count);
      sort_ascending(left.first(count));
      for (int64_t first = 0; first < count && kept_.size() < limit_; first += kChunk)
        settle_chunk(left.subspan(first, std::min(count - first, kChunk)), boxes, winners);
      left = left.subspan(count);
    }
    return kept_.size();
  }

 private:
  static constexpr int64_t kMinRound = 64;
  static constexpr int64_t kChunk = 256;
  static constexpr int64_t kMinSharedBoxes = 1024;

  std::span<Entry> candidates(const float* scores) {
    const Maker::Tag d;
    const hn::ScalableTag<float> df;
    const Maker maker(DType::kFloat32, /*largest=*/true);
    const bool has_threshold = rule_.has_score_threshold;
    const auto threshold = hn::Set(df, rule_.score_threshold);
    const int64_t length = length_, lanes = Maker::lanes();
    Entry* entries = entries_.data();
    size_t count = 0;
    const auto take = [&](hn::Vec<decltype(df)> some, int64_t first) HWY_ATTR {
      const auto admitted =
          hn::RebindMask(d, has_threshold ? hn::Gt(some, threshold) : hn::Eq(some, some));
      if (hn::AllFalse(d, admitted)) return;
      count += Maker::append(maker.keys_of(hn::BitCast(d, some)), admitted, first, entries + count);
    };
    int64_t at = 0;
    for (; at + lanes <= length; at += lanes) {
      prefetch(scores + at);
      take(hn::LoadU(df, scores + at), at);
    }
    take(hn::LoadNOr(hn::NaN(df), df, scores + at, length - at), at);
    return {entries, count};
  }

  // Once many boxes are kept, idle threads help to test the chunk against those.
  void settle_chunk(std::span<const Entry> chunk, const float* boxes, uint32_t* winners) {
    const int64_t size = std::ssize(chunk);
    std::array<Box, kChunk> decoded;
    for (int64_t i = 0; i < size; ++i)
      decoded[i] = rule_.decode(boxes + int64_t{uint32_t(chunk[i])} * NmsPlan::kBoxNumbers);

    kept_.reorder(context_);
    std::array<bool, kChunk> beaten{};
    const int64_t met = kept_.size() >= kMinSharedBoxes ? kept_.size() : 0;
    if (met > 0) {
      context_.check_cancelled();
      context_.threads().parallel_for(
          size, grain_for(met), [&](int64_t begin, int64_t end) HWY_ATTR {
            for (int64_t i = begin; i < end; ++i)
              beaten[i] = kept_.suppress(decoded[i], rule_.iou_threshold, 0);
          });
    }
    for (int64_t i = 0; i < size && kept_.size() < limit_; ++i) {
      if (beaten[i] || kept_.suppress(decoded[i], rule_.iou_threshold, met)) continue;
      winners[kept_.size()] = chunk[i];
      kept_.add(decoded[i]);
    }
  }

  NmsRule rule_;
  int64_t length_;
  int64_t limit_;
  CpuContext& context_;
  Scratch<Entry> entries_;
  KeptBoxes kept_;
};

}  // namespace

Tensor nms(const NmsPlan& plan, const float* boxes, const float* scores, CpuContext& context) {
  const int64_t lists = plan.most_lists(), classes = plan.classes.value();
  const int64_t length = plan.boxes.value(), limit = plan.limit.value();
  Scratch<uint32_t> winners(context, plan.most_selected());
  Scratch<int64_t> counts(context, lists);
  context.threads().parallel_for(
      lists, grain_for(length * sizeof(Box)), [&](int64_t begin, int64_t end) {
        Suppressor suppressor(plan, context);
        for (int64_t list = begin; list < end; ++list)
          counts[list] = suppressor.settle(boxes + list / classes * length * NmsPlan::kBoxNumbers,
                                           scores + list * length, &winners[list * limit]);
      });

  int64_t rows = 0;
  for (const int64_t count : counts.span()) rows += count;
  Tensor selected = context.allocate(DType::kInt64, {rows, NmsPlan::kColumns});
  int64_t* cell = selected.mutable_values<int64_t>().data();
  for (int64_t list = 0; list < lists; ++list) {
    const int64_t batch = list / classes, category = list % classes;
    for (const uint32_t box : winners.span().subspan(list * limit, counts[list])) {
      *cell++ = batch;
      *cell++ = category;
      *cell++ = box;
    }
  }
  return selected;
}

}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(nms);

Tensor nms_tuned(const NmsPlan& plan, const float* boxes, const float* scores,
                 CpuContext& context) {
  return HWY_DYNAMIC_DISPATCH(nms)(plan, boxes, scores, context);
}

}  // namespace winnow
#endif
