// Two regimes, neither of which makes an overlap matrix. Many lists get a block each. Long
// lists get the whole device, in nms_chain.cu.
#include "cuda_kernels/select/nms.h"

#include "cuda_kernels/fusion/fusable.h"
#include "cuda_kernels/select/nms_blocks.cuh"
#include "cuda_kernels/select/nms_chain.cuh"
#include "cuda_kernels/select/select_layout.h"

namespace winnow {
namespace {

using namespace nms;

// The pointers are the op's three inputs, a BlockListsScratch, and the op's output.
__global__ void __launch_bounds__(kThreads, 2)
    nms_block_lists(Problem problem, int round, const float* boxes, const float* scores,
                    const float* threshold, BlockListsSync* sync, Box* overflow, uint32_t* indices,
                    int64_t* selected, Run run) {
  const StoredInputs inputs{{boxes}, {scores}, threshold};
  suppress_in_blocks(problem, round, inputs.boxes, inputs.scores,
                     inputs.threshold(problem.plan.rule), {sync, overflow, indices}, selected, run);
}

void launch_block_lists(const Problem& problem, const NmsBuffers& buffers, Recorder& recorder) {
  const NmsPlan& plan = problem.plan;
  const NmsLayout layout = nms_layout(plan, recorder);
  const bool overflows = plan.limit.capacity() > kNmsBoxesOnChip;
  const DeviceRef sync =
      recorder.zeroed_scratch(sizeof(BlockListsSync) + (plan.most_lists() - 1) * sizeof(Flag));
  const DeviceRef overflow = recorder.scratch(overflows ? plan.most_selected() * sizeof(Box) : 0);
  const DeviceRef indices = recorder.scratch(plan.most_selected() * sizeof(uint32_t));
  const DeviceRef tail = recorder.zeroed_scratch(sizeof(ArrivalCounter));
  const Fusable form{CountedNmsPlan{plan, problem.count},
                     DType::kInt64,
                     {buffers.boxes, buffers.scores, buffers.score_threshold},
                     buffers.selected,
                     {sync, overflow, indices, tail}};
  recorder.fusable(form, [&] {
    recorder.launch("nms_block_lists", nms_block_lists, layout.grid, problem, layout.round,
                    buffers.boxes, buffers.scores, buffers.score_threshold, sync, overflow, indices,
                    buffers.selected, recorder.run());
  });
}

bool is_worth_chaining(const NmsPlan& plan, const Recorder& recorder) {
  const int64_t boxes = plan.boxes.capacity(), limit = plan.limit.capacity();
  // Every box is then a candidate, and one block would test each against all that it has kept.
  if (!plan.rule.has_score_threshold && limit > recorder.tuning("nms_max_unchained_limit"))
    return true;
  return plan.most_lists() <= recorder.tuning("nms_max_chained_lists") &&
         boxes >= recorder.tuning("nms_min_chained_boxes") &&
         (limit >= recorder.tuning("nms_min_chained_limit") ||
          boxes > recorder.tuning("nms_max_unchained_boxes"));
}

}  // namespace

void launch_nms(const NmsPlan& plan, const NmsBuffers& buffers, const Dim& count,
                Recorder& recorder) {
  const Problem problem{plan, count, index_bits_for(plan.boxes.capacity())};
  (is_worth_chaining(plan, recorder) ? launch_chain : launch_block_lists)(problem, buffers,
                                                                          recorder);
}

}  // namespace winnow
