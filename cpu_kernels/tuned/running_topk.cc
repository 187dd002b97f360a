// Scores that beat a row's bound queue up. Whenever the queue fills, a selection cuts it to k and
// tightens the bound.
#include "cpu_kernels/tuned/running_topk.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/float_key.h"
#include "cpu_kernels/tuned/grain.h"
#include "cpu_kernels/tuned/sort.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu_kernels/tuned/running_topk.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace winnow::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// An entry is a score's key, its index and its sign, which a zero's key does not tell.
struct Entries {
  uint32_t flip;  // All ones where the least scores are the best.

  uint64_t make(float score, int64_t index) const {
    return uint64_t{descending_key(score) ^ flip} << 32 | index << 1 |
           (std::signbit(score) ? 1 : 0);
  }

  float score(uint64_t entry) const {
    const float value = value_of_key(static_cast<uint32_t>(entry >> 32) ^ flip);
    return std::isnan(value) ? std::numeric_limits<float>::quiet_NaN()
                             : std::copysign(value, (entry & 1) != 0 ? -1.0F : 1.0F);
  }

  static int64_t index(uint64_t entry) { return static_cast<uint32_t>(entry) >> 1; }
};

void offer_rows(std::span<RunningTopK::Queue> queues, const float* scores, int64_t first_index,
                int64_t length, int64_t k, int64_t capacity, bool largest) {
  const hn::CappedTag<float, 16> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const Entries entries{largest ? 0 : kLastKey};
  const auto sign = hn::Set(d, largest ? 0.0F : -0.0F);
  for (RunningTopK::Queue& queue : queues) {
    // An equal score loses, since its index is higher. Nothing loses to NaN, nor is NaN skipped.
    const auto bound_of = [&]() HWY_ATTR {
      const float none = std::numeric_limits<float>::quiet_NaN();
      const float score = value_of_key(static_cast<uint32_t>(queue.bound >> 32) ^ entries.flip);
      return hn::Xor(hn::Set(d, ~queue.bound == 0 ? none : score), sign);
    };
    auto bound = bound_of();
    const auto loses = [&](auto values) HWY_ATTR { return hn::Le(hn::Xor(values, sign), bound); };
    const auto enqueue = [&](auto is_candidate, int64_t at) HWY_ATTR {
      uint64_t bits = 0;
      hn::StoreMaskBits(d, is_candidate, reinterpret_cast<uint8_t*>(&bits));
      for (; bits != 0; bits &= bits - 1) {
        const int64_t place = at + std::countr_zero(bits);
        const uint64_t entry = entries.make(scores[place], first_index + place);
        if (entry >= queue.bound) continue;
        queue.entries[queue.size++] = entry;
        if (queue.size < capacity) continue;
        move_least_to_front(std::span(queue.entries, queue.size), k);
        queue.size = k;
        queue.bound = queue.entries[k - 1];
        bound = bound_of();
      }
    };
    int64_t at = 0;
    for (; at + lanes <= length; at += lanes)
      if (const auto lost = loses(hn::LoadU(d, scores + at)); HWY_UNLIKELY(!hn::AllTrue(d, lost)))
        enqueue(hn::Not(lost), at);
    enqueue(hn::FirstN(d, length - at), at);
    scores += length;
  }
}

void write_best(std::span<uint64_t> candidates, int64_t k, bool largest, float* values,
                int64_t* indices) {
  move_least_to_front(candidates, k);
  sort_ascending(candidates.first(k));
  const Entries entries{largest ? 0 : kLastKey};
  for (int64_t rank = 0; rank < k; ++rank) {
    values[rank] = entries.score(candidates[rank]);
    indices[rank] = Entries::index(candidates[rank]);
  }
}

}  // namespace
}  // namespace winnow::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace winnow {

HWY_EXPORT(offer_rows);
HWY_EXPORT(write_best);

// The fewest places that a queue has beyond k.
constexpr int64_t kMinSpare = 22;

RunningTopK::RunningTopK(int64_t rows, int64_t parts, int64_t k, bool largest, CpuContext& context)
    : rows_(rows),
      parts_(parts),
      k_(k),
      capacity_(k + std::max(k, kMinSpare)),
      largest_(largest),
      entries_(context, rows * parts * capacity_),
      queues_(context, parts * rows) {
  for (int64_t part = 0; part < parts; ++part)
    for (int64_t row = 0; row < rows; ++row)
      queues_[part * rows + row] = {&entries_[(row * parts + part) * capacity_], 0, ~uint64_t{0}};
}

void RunningTopK::offer(int64_t part, int64_t first_row, int64_t first_index, int64_t length,
                        std::span<const float> scores) {
  const std::span<Queue> queues =
      queues_.span().subspan(part * rows_ + first_row, scores.size() / length);
  HWY_DYNAMIC_DISPATCH(offer_rows)
  (queues, scores.data(), first_index, length, k_, capacity_, largest_);
}

void RunningTopK::finish(Tensor& values, Tensor& indices, ThreadPool& threads) {
  constexpr int64_t kBytesPerEntry = 128;
  float* all_values = values.mutable_values<float>().data();
  int64_t* all_indices = indices.mutable_values<int64_t>().data();
  const int64_t grain = grain_for(parts_ * capacity_ * kBytesPerEntry);
  threads.parallel_for(rows_, grain, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      // The parts' candidates move up to the first's.
      uint64_t* joined = queues_[row].entries;
      std::size_t size = 0;
      for (int64_t part = 0; part < parts_; ++part)
        for (const Queue& queue = queues_[part * rows_ + row];
             const uint64_t entry : std::span(queue.entries, queue.size))
          joined[size++] = entry;
      HWY_DYNAMIC_DISPATCH(write_best)
      (std::span(joined, size), k_, largest_, all_values + row * k_, all_indices + row * k_);
    }
  });
}

}  // namespace winnow
#endif
