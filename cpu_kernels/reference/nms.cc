#include "cpu_kernels/reference/nms.h"

#include <algorithm>

namespace winnow {
namespace {

// Leaves the boxes that one list keeps at the front of `order`, and gives their number.
int64_t select_list(const NmsPlan& plan, const float* boxes, const float* scores, int64_t* order) {
  int64_t candidates = 0;
  for (int64_t box = 0; box < plan.boxes.value(); ++box)
    if (plan.rule.admits(scores[box])) order[candidates++] = box;
  std::stable_sort(order, order + candidates,
                   [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });

  const auto box_at = [&](int64_t box) {
    return plan.rule.decode(boxes + box * NmsPlan::kBoxNumbers);
  };
  int64_t kept = 0;
  for (int64_t rank = 0; rank < candidates && kept < plan.limit.value(); ++rank) {
    const Box candidate = box_at(order[rank]);
    const auto suppresses = [&](int64_t box) { return plan.rule.conflict(box_at(box), candidate); };
    if (std::none_of(order, order + kept, suppresses)) order[kept++] = order[rank];
  }
  return kept;
}

}  // namespace

Tensor nms_reference(const NmsPlan& plan, const float* boxes, const float* scores,
                     CpuContext& context) {
  const int64_t box_count = plan.boxes.value(), classes = plan.classes.value();
  Tensor selected = context.allocate(DType::kInt64, {plan.most_selected(), NmsPlan::kColumns});
  const std::span<int64_t> out = selected.mutable_values<int64_t>();
  Scratch<int64_t> order(context, box_count);
  int64_t rows = 0;
  for (int64_t list = 0; list < plan.most_lists(); ++list) {
    const int64_t batch = list / classes;
    const int64_t kept = select_list(plan, boxes + batch * box_count * NmsPlan::kBoxNumbers,
                                     scores + list * box_count, order.data());
    for (int64_t rank = 0; rank < kept; ++rank, ++rows) {
      out[rows * NmsPlan::kColumns] = batch;
      out[rows * NmsPlan::kColumns + 1] = list % classes;
      out[rows * NmsPlan::kColumns + 2] = order[rank];
    }
  }
  return selected.view({rows, NmsPlan::kColumns});
}

}  // namespace winnow
