#include "backend/ops/formula.h"
#include "cuda_kernels/elementwise/elementwise.h"
#include "cuda_kernels/fusion/fusable.h"

namespace winnow {

void Formula::run(CudaCall& call, const Term& result) const {
  if (steps_.empty()) return call.set_output(0, call.input(result.index));
  Recorder& recorder = call.recorder();
  std::vector<DeviceRef> results;
  const auto place_of = [&](const Term& term) {
    if (term.source == Term::Source::kInput) return call.input(term.index).data;
    if (term.source == Term::Source::kStep) return results[term.index];
    return recorder.constant(literals_[term.index].data(), literals_[term.index].bytes());
  };
  for (const auto& [plan, terms] : steps_) {
    const int64_t bytes = checked_mul(capacity(plan.shape), dtype_size(plan.type));
    if (bytes > 0 && merged_axes(plan).size() > kMaxBroadcastAxes)
      return call.decline("its operands broadcast along too many separate axes");
    std::vector<DeviceRef> operands;
    for (const Term& term : terms) operands.push_back(place_of(term));
    const bool is_last = results.size() + 1 == steps_.size();
    results.push_back(is_last ? call.output(0, plan.type, plan.shape).data
                              : recorder.scratch(bytes));
    launch_fusable({plan, plan.type, {operands.begin(), operands.end()}, results.back()}, recorder);
  }
}

}  // namespace winnow
