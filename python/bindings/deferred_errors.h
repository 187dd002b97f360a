#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "winnow/cuda.h"
#include "winnow/error.h"

namespace winnow::python {

// ONNX wraps a negative index. A graph that must refuse one moves it out of range by this much.
inline constexpr std::int64_t kNegativeIndexShift = -(std::int64_t{1} << 62);

// Makes an error about such an index name the one that the caller gave.
void restore_negative_index(InvalidArgument& error);

// Runs that may yet fail on the GPU, after their calls have returned. Thread-safe. Its callers hold
// no GIL, since a session's log needs that.
class DeferredErrors {
 public:
  void watch(PendingRun run);

  // Each throws the error of the oldest run that has failed, once. The first never waits.
  void check_finished() { check(false); }
  void check_all() { check(true); }

 private:
  void check(bool waits);

  std::mutex mutex_;
  std::list<PendingRun> runs_;  // The oldest first.
  std::atomic<bool> has_runs_ = false;
};

}  // namespace winnow::python
