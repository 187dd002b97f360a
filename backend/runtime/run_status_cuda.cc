#include "backend/runtime/run_status_cuda.h"

#include <algorithm>
#include <atomic>

namespace winnow {

RunStatus::RunStatus(DeviceMemory state)
    : state_(std::move(state)), pinned_(allocate_pinned(sizeof(Pinned))) {
  pinned() = {.clean_state = {.report = &pinned().report}};
  // No count has this value, so one that a kernel failed to set cannot pass for a result.
  constexpr int64_t kUnset = int64_t{1} << 40;
  std::ranges::fill(pinned().report.counts, kUnset);
  std::ranges::fill(pinned().clean_state.counts, kUnset);
}

bool RunStatus::prepare(cudaStream_t stream) {
  if (is_clean_) return false;
  check_cuda(cudaMemcpyAsync(state_.get(), &pinned().clean_state, sizeof(RunState),
                             cudaMemcpyHostToDevice, stream),
             "clearing a run's state");
  return is_clean_ = true;
}

void RunStatus::note(int64_t faults, const volatile FaultRecord& last, const Schedule& schedule) {
  if (faults <= accounted_) return;
  std::atomic_thread_fence(std::memory_order_acquire);
  unseen_.message = schedule.error_of({last.rank, last.kind, last.value, last.bound}).what();
  unseen_.count += faults - std::exchange(accounted_, faults);
}

void RunStatus::note_earlier_faults(const Schedule& schedule) {
  const volatile RunReport& report = pinned().report;
  note(report.earlier_faults, report.earlier_fault, schedule);
}

void RunStatus::check(const Schedule& schedule) {
  note_earlier_faults(schedule);
  const RunReport& report = pinned().report;
  if (report.fault.rank == 0) return;
  accounted_ = report.earlier_faults + 1;
  throw schedule.error_of(report.fault);
}

void RunStatus::close_run(const Schedule& schedule) {
  RunReport& report = pinned().report;
  if (report.fault.rank == 0 && report.earlier_faults == 0) return;
  note_earlier_faults(schedule);
  if (report.fault.rank != 0) note(report.earlier_faults + 1, report.fault, schedule);
  report.fault.rank = report.earlier_faults = accounted_ = 0;
  is_clean_ = false;
}

}  // namespace winnow
