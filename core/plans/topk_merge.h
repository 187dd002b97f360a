// Joins the TopK results of two parts of the same rows. Shared with kernels.
#pragma once

#include "core/order_key.h"

namespace winnow {

// Both parts' results, and the joined one, are sorted and of shape [outer, k, inner].
struct TopKMergePlan {
  int64_t outer;
  int64_t k;
  int64_t inner;
  int64_t later_start;  // Where the later part starts in a row. Its indices count from there.
  DType type;
  bool largest;

  WINNOW_HOST_DEVICE int64_t size() const { return outer * k * inner; }
};

template <typename Bits>
struct TopKList {
  const Bits* values;
  const int64_t* indices;
};

// Writes element `at` of the joined result. Among equal values the earlier part's come first.
template <typename Bits>
WINNOW_HOST_DEVICE void merge_topk_element(const TopKMergePlan& plan, OrderKey<Bits> order,
                                           TopKList<Bits> earlier, TopKList<Bits> later, int64_t at,
                                           Bits* values, int64_t* indices) {
  const int64_t rank = at / plan.inner % plan.k;
  const auto place = [&](int64_t other_rank) { return at + (other_rank - rank) * plan.inner; };
  const auto earlier_wins = [&](int64_t taken, int64_t later_taken) {
    return order(earlier.values[place(taken)]) <= order(later.values[place(later_taken)]);
  };

  // Finds how many of the `rank` better elements are the earlier part's.
  int64_t taken = 0;
  for (int64_t most = rank; taken < most;) {
    const int64_t middle = (taken + most) / 2;
    if (earlier_wins(middle, rank - 1 - middle)) {
      taken = middle + 1;
    } else {
      most = middle;
    }
  }
  if (earlier_wins(taken, rank - taken)) {
    values[at] = earlier.values[place(taken)];
    indices[at] = earlier.indices[place(taken)];
  } else {
    values[at] = later.values[place(rank - taken)];
    indices[at] = later.indices[place(rank - taken)] + plan.later_start;
  }
}

// Visits the unsigned type as wide as a float type of 16, 32 or 64 bits.
template <typename Visitor>
void dispatch_float_bits(DType type, Visitor&& visit) {
  if (type == DType::kFloat64) return visit.template operator()<uint64_t>();
  if (type == DType::kFloat32) return visit.template operator()<uint32_t>();
  visit.template operator()<uint16_t>();
}

}  // namespace winnow
