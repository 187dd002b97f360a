#include "backend/trace/call.h"

#include <algorithm>

#include "backend/schedule/fuse.h"
#include "backend/trace/cuda_call.h"
#include "backend/trace/fold.h"

namespace winnow {
namespace {

std::vector<int32_t> buffers_of(const Fusable& form) {
  std::vector<int32_t> buffers;
  for_each_ref(form, [&](const DeviceRef& ref) { buffers.push_back(ref.buffer); });
  return buffers;
}

bool same_uses(const Launch& a, const Launch& b) {
  return static_cast<bool>(a.foreign) == static_cast<bool>(b.foreign) &&
         std::ranges::equal(a.uses, b.uses, [](const Launch::Use& x, const Launch::Use& y) {
           return x.ref.buffer == y.ref.buffer && x.writes == y.writes;
         });
}

bool same_structure(const Task& a, const Task& b, [[maybe_unused]] const Recorder& recorder) {
  if (a.may_fault != b.may_fault || (a.form == nullptr) != (b.form == nullptr)) return false;
  if constexpr (WINNOW_HAS_CUDA) {
    if (a.form && (a.form->plan.index() != b.form->plan.index() ||
                   buffers_of(*a.form) != buffers_of(*b.form) ||
                   fusion_regime(*a.form, recorder) != fusion_regime(*b.form, recorder)))
      return false;
  }
  return std::ranges::equal(a.launches, b.launches, same_uses);
}

bool same_structure(const BufferSpec& a, const BufferSpec& b) {
  return a.home == b.home && a.zeroed == b.zeroed && a.is_constant() == b.is_constant();
}

}  // namespace

Outcome evaluate_call(const Step* step, const CallTerms& terms, Operands operands,
                      const LaunchLimits& limits, const CpuResources& cpu) {
  if (terms.action == CallTerms::Action::kFold)
    return fold_step(*step, operands, terms.max_fold_bytes, cpu);
  return step != nullptr ? record_step(*step, terms, operands, limits, cpu)
                         : record_own_work(terms, *operands[0], limits);
}

bool serves(const Outcome& outcome, Operands a, Operands b) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i]) continue;
    if (a[i] == nullptr || b[i] == nullptr) return false;
    if (!(outcome.read[i] ? same_facts(*a[i], *b[i]) : same_outline(*a[i], *b[i]))) return false;
  }
  return true;
}

bool same_structure(const Outcome& a, const Outcome& b, const Recorder& recorder) {
  const auto alike = [](const auto& x, const auto& y) { return same_structure(x, y); };
  return a.kind == b.kind && a.needed == b.needed && a.counts == b.counts && a.save == b.save &&
         a.addends.size() == b.addends.size() && a.result_buffers == b.result_buffers &&
         a.on_device == b.on_device && std::ranges::equal(a.results, b.results, alike) &&
         std::ranges::equal(a.work.buffers, b.work.buffers, alike) &&
         std::ranges::equal(a.work.tasks, b.work.tasks, [&](const Task& x, const Task& y) {
           return same_structure(x, y, recorder);
         });
}

}  // namespace winnow
