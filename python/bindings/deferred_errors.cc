#include "python/bindings/deferred_errors.h"

namespace winnow::python {

void restore_negative_index(InvalidArgument& error) {
  const std::int64_t shifted = error.value().value_or(0);
  if (shifted >= kNegativeIndexShift || shifted < kNegativeIndexShift + kNegativeIndexShift / 2)
    return;
  const std::int64_t index = shifted - kNegativeIndexShift;
  error = InvalidArgument("index " + std::to_string(index) + " is negative", index);
}

void DeferredErrors::watch(PendingRun run) {
  const std::lock_guard lock(mutex_);
  runs_.push_back(std::move(run));
  has_runs_ = true;
}

void DeferredErrors::check(bool waits) {
  while (has_runs_) {
    std::list<PendingRun> oldest;
    {
      const std::lock_guard lock(mutex_);
      if (runs_.empty() || !(waits || runs_.front().ready())) return;
      oldest.splice(oldest.begin(), runs_, runs_.begin());
      has_runs_ = !runs_.empty();
    }
    try {
      oldest.front().wait();
    } catch (InvalidArgument& error) {
      restore_negative_index(error);
      error.add_context("an earlier call failed on the GPU");
      throw;
    }
  }
}

}  // namespace winnow::python
