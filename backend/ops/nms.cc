#include "cpu_kernels/reference/nms.h"
#include "backend/op.h"

namespace winnow {
namespace {

enum Input : uint8_t { kBoxes, kScores, kLimit, kIouThreshold, kScoreThreshold };

NmsRule rule_of(const OpCall& call) {
  const int64_t format = call.node().integer("center_point_box", 0);
  if (format != 0 && format != 1) throw invalid("center_point_box is {}, not 0 or 1", format);
  NmsRule rule{.has_score_threshold = call.has_input(kScoreThreshold),
               .center_point_box = format == 1};
  if (rule.has_score_threshold)
    rule.score_threshold = static_cast<float>(call.real(kScoreThreshold));
  if (call.has_input(kIouThreshold))
    rule.iou_threshold = static_cast<float>(call.real(kIouThreshold));
  if (!(rule.iou_threshold >= 0 && rule.iou_threshold <= 1))
    throw invalid("iou_threshold {} is outside [0, 1]", rule.iou_threshold);
  return rule;
}

NmsPlan plan_nms(const OpCall& call) {
  const Shape boxes = call.shape(kBoxes), scores = call.shape(kScores);
  if (boxes.size() != 3 || scores.size() != 3 || boxes[0] != scores[0] || boxes[1] != scores[2] ||
      boxes[2] != NmsPlan::kBoxNumbers)
    throw invalid(
        "boxes {} and scores {} are not [batches, boxes, 4] and [batches, classes, boxes]",
        to_string(to_extents(boxes)), to_string(to_extents(scores)));
  const Dim limit = call.has_input(kLimit) ? call.dim(kLimit) : 0;
  return {.batches = scores[0],
          .classes = scores[1],
          .boxes = scores[2],
          .limit = clamp(limit, 0, scores[2].capacity()),
          .rule = rule_of(call)};
}

bool selects_nothing(const NmsPlan& plan) {
  return capacity({plan.limit, plan.batches, plan.classes}) == 0;
}

void nms_cpu(CpuCall& call) {
  const NmsPlan plan = plan_nms(call);
  if (selects_nothing(plan)) {
    call.output(0, DType::kInt64, {0, NmsPlan::kColumns});
    return;
  }
  const float* boxes = call.input(kBoxes).values<float>().data();
  const float* scores = call.input(kScores).values<float>().data();
  call.set_output(0, nms_reference(plan, boxes, scores, call));
}

}  // namespace

void register_nms(OpTable& table) {
  table.add({.op = "NonMaxSuppression",
             .first_opset = 10,
             .cpu = nms_cpu,
             .host_inputs = InputSet::from(kLimit)});
}

}  // namespace winnow
