// Threads take whole lists. A list is sorted only as far as it is needed. A candidate is tested
// against all the kept boxes while those are few, and then only against those near it.
#include "cpu_kernels/tuned/nms.h"

#include <algorithm>
#include <array>

#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/prefetch.h"
#include "cpu_kernels/tuned/sort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/nms.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h.
#include "cpu_kernels/tuned/entries-inl.h"
#include "cpu_kernels/tuned/nms_boxes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

using Maker = KeyMaker<uint32_t>;
using Entry = Maker::Entry;

// One thread's means to decide one list after another.
class Suppressor {
 public:
  Suppressor(const NmsPlan& plan, CpuContext& context)
      : rule_(plan.rule),
        length_(plan.boxes.value()),
        limit_(plan.limit.value()),
        context_(context),
        entries_(context, length_ + Maker::kMaxLanes),
        first_kept_(context, kMaxListedGroups) {}

  // Writes the indices of the boxes that the list keeps, and gives their number.
  int64_t decide(const float* boxes, const float* scores, uint32_t* winners) {
    boxes_ = boxes;
    winners_ = winners;
    kept_ = 0;
    std::span<Entry> left = candidates(scores);
    for (int64_t round = std::max(2 * limit_, kMinRound); !left.empty() && kept_ < limit_;
         round *= 4) {
      const int64_t count = 2 * round < std::ssize(left) ? round : std::ssize(left);
      if (count < std::ssize(left)) move_least_to_front(left, count);
      sort_ascending(left.first(count));
      const std::span<const Entry> rest = keep_by_list(left.first(count));
      if (!rest.empty() && kept_ < limit_) keep_by_tree(rest);
      left = left.subspan(count);
    }
    return kept_;
  }

 private:
  static constexpr int64_t kMinRound = 64;
  static constexpr int64_t kMaxListedGroups = 48;
  static constexpr int64_t kBoxesBetweenChecks = 1024;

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

  Box box(uint32_t index) const {
    return rule_.decode(boxes_ + int64_t{index} * NmsPlan::kBoxNumbers);
  }

  // Returns the candidates that are left once the limit is reached or the list is full.
  std::span<const Entry> keep_by_list(std::span<const Entry> ranked) {
    constexpr int64_t kChunk = 64;
    const int64_t most = std::min(limit_, kMaxListedGroups * BoxGroup::lanes());
    BoxList kept{first_kept_.data(), kept_};
    while (!ranked.empty() && kept.size < most) {
      // Decoded ahead of their tests, so that the loads overlap.
      std::array<Box, kChunk> boxes;
      const int64_t size = std::min(std::ssize(ranked), kChunk);
      for (int64_t at = 0; at < size; ++at) boxes[at] = box(ranked[at]);
      int64_t at = 0;
      for (; at < size && kept.size < most; ++at) {
        if (kept.conflicts(boxes[at], rule_.iou_threshold)) continue;
        winners_[kept.size] = ranked[at];
        kept.append(boxes[at]);
      }
      ranked = ranked.subspan(at);
    }
    kept_ = kept.size;
    return ranked;
  }

  void keep_by_tree(std::span<const Entry> ranked) {
    const int64_t known = kept_, count = known + std::ssize(ranked);
    Scratch<Box> boxes(context_, count);
    for (int64_t at = 0; at < count; ++at)
      boxes[at] = box(at < known ? winners_[at] : ranked[at - known]);
    BoxTree tree(boxes.span(), context_);
    for (int64_t at = 0; at < known; ++at) tree.add(at);
    for (int64_t at = known; at < count && kept_ < limit_; ++at) {
      if (at % kBoxesBetweenChecks == 0) context_.check_cancelled();
      if (tree.conflicts(at, rule_.iou_threshold)) continue;
      winners_[kept_++] = ranked[at - known];
      tree.add(at);
    }
  }

  NmsRule rule_;
  int64_t length_;
  int64_t limit_;
  CpuContext& context_;
  Scratch<Entry> entries_;
  Scratch<BoxGroup> first_kept_;

  // Of the list in hand.
  const float* boxes_ = nullptr;
  uint32_t* winners_ = nullptr;
  int64_t kept_ = 0;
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
          counts[list] = suppressor.decide(boxes + list / classes * length * NmsPlan::kBoxNumbers,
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
