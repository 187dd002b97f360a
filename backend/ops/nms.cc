#include "cpu_kernels/reference/nms.h"
#include "backend/ops/op.h"
#include "core/plans/topk.h"
#include "cpu_kernels/tuned/nms.h"
#include "cuda_kernels/select/nms.h"

namespace winnow {
namespace {

enum Input : uint8_t { kBoxes, kScores, kLimit, kIouThreshold, kScoreThreshold };

// All but the value of the score threshold, which the host need not know.
NmsRule rule_of(const OpCall& call) {
  const int64_t format = call.node().integer("center_point_box", 0);
  if (format != 0 && format != 1) throw invalid("center_point_box is {}, not 0 or 1", format);
  NmsRule rule{.has_score_threshold = call.has_input(kScoreThreshold),
               .center_point_box = format == 1};
  if (rule.has_score_threshold && product(call.shape(kScoreThreshold)) != 1)
    throw invalid("score_threshold must hold one element, but has shape {}",
                  to_string(call.shape(kScoreThreshold)));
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
  NmsPlan plan = plan_nms(call);
  if (selects_nothing(plan)) {
    call.output(0, DType::kInt64, {0, NmsPlan::kColumns});
    return;
  }
  if (plan.rule.has_score_threshold)
    plan.rule.score_threshold = static_cast<float>(call.real(kScoreThreshold));
  const float* boxes = call.input(kBoxes).values<float>().data();
  const float* scores = call.input(kScores).values<float>().data();
  const bool is_tuned = !call.wants_reference() && plan.boxes.value() <= kMaxSelectLength;
  call.set_output(0, (is_tuned ? nms_tuned : nms_reference)(plan, boxes, scores, call));
}

void nms_cuda(CudaCall& call) {
  NmsPlan plan = plan_nms(call);
  if (selects_nothing(plan)) {
    call.output(0, DType::kInt64, {0, NmsPlan::kColumns});
    return;
  }
  if (plan.boxes.capacity() > kMaxSelectLength)
    return call.decline(fmt::format("it has {} boxes", plan.boxes));
  NmsBuffers buffers{.boxes = call.input(kBoxes).data, .scores = call.input(kScores).data};
  if (plan.rule.has_score_threshold) {
    if (call.known(kScoreThreshold) != nullptr) {
      plan.rule.score_threshold = static_cast<float>(call.real(kScoreThreshold));
    } else {
      buffers.score_threshold = call.input(kScoreThreshold).data;
    }
  }
  const Dim count = call.new_count(plan.most_selected());
  buffers.selected = call.output(0, DType::kInt64, {count, NmsPlan::kColumns}).data;
  launch_nms(plan, buffers, count, call.recorder());
}

}  // namespace

void register_nms(OpTable& table) {
  table.add({.op = "NonMaxSuppression",
             .first_opset = 10,
             .cpu = nms_cpu,
             .cuda = on_cuda(nms_cuda),
             .host_inputs = {kLimit, kIouThreshold},
             .exact = true,
             .cost = Cost::kSelects,
             .sized_by_data = true});
}

}  // namespace winnow
