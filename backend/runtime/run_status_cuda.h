#pragma once

#include "allocator/cuda_handles.h"
#include "backend/runtime/queue.h"

namespace winnow {

// A queue's RunState and RunReport, and the account of which faults the caller has been told of.
class RunStatus {
 public:
  // `state` is fresh device memory for a RunState.
  explicit RunStatus(DeviceMemory state);

  std::byte* state() const { return state_.get(); }
  const int64_t* counts() const { return pinned().report.counts; }

  // Enqueues what the state needs before a run: nothing, unless it is new or has a fault.
  // Says whether there was anything.
  bool prepare(cudaStream_t stream);

  // These take the schedule that ran last.

  // Once it has finished: throws its fault, if any.
  void check(const Schedule& schedule);

  // While a caller's graph may be running it: notes the faults of that graph's earlier launches.
  void note_earlier_faults(const Schedule& schedule);

  // Once nobody can wait for it any more: notes its fault too, and forgets it.
  void close_run(const Schedule& schedule);

  UnseenErrors take_unseen_errors() { return std::exchange(unseen_, {}); }

 private:
  struct Pinned {
    RunReport report;
    RunState clean_state;
  };

  Pinned& pinned() const { return *reinterpret_cast<Pinned*>(pinned_.get()); }
  void note(int64_t faults, const volatile FaultRecord& last, const Schedule& schedule);

  DeviceMemory state_;
  std::shared_ptr<std::byte> pinned_;
  bool is_clean_ = false;
  int64_t accounted_ = 0;  // How many of the report's faults were thrown or noted.
  UnseenErrors unseen_;
};

}  // namespace winnow
