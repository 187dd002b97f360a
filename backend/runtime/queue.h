#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "backend/schedule/schedule.h"
#include "core/function_ref.h"
#include "winnow/cuda.h"

namespace winnow {

class QueueObserver;

// One run of a schedule.
struct Submission {
  const std::shared_ptr<const Schedule>& schedule;
  std::span<void* const> bindings;
  FunctionRef<const Tensor&(int host_register)> host_value;

  // Whether the host values stay as they are until the queue has been waited for.
  bool awaited;
  bool allow_graph;

  // Whether a large arena may go back to the pool at once, for other runs and sessions.
  bool shares_scratch;
};

// Faults that no call of wait() has thrown, and the message of one of them.
struct UnseenErrors {
  int64_t count = 0;
  std::string message;
};

// A stream with its arena, staging memory and CUDA graphs. It serves one run at a time. Its callers
// hold a DeviceScope, except for the functions that throw nothing.
class Queue {
 public:
  virtual ~Queue() = default;

  // Starts a run on the caller's stream, or with none on the queue's own. The last one must have
  // finished, and no graph may hold it. Says whether that stream is capturing. `observer` may be
  // null.
  virtual bool start_run(std::optional<CudaStream> stream, QueueObserver* observer) = 0;

  // Memory that the caller will own.
  virtual DeviceMemory allocate_output(int64_t bytes) = 0;

  // Memory for a value that outlives its segment. `exact` asks for a fresh block of just that size.
  virtual DeviceMemory allocate(int64_t bytes, bool exact) = 0;

  // Memory of the queue's own, which the caller's work on the run's stream may read. The queue
  // stays busy until the stream has come to where it was at take_back().
  virtual std::byte* lend(int64_t bytes) = 0;
  virtual void take_back() noexcept = 0;

  // The last segment must have ended. Says whether this one went as a CUDA graph.
  virtual bool submit(const Submission& submission) = 0;

  // After a failure on the host: puts back what the run has changed of the caller's state, and
  // waits until the queue's memory is out of use.
  virtual void abandon_run(std::span<void* const> bindings) noexcept = 0;

  // Whether all that was submitted has finished.
  virtual bool has_finished() = 0;

  // Waits for that, and throws nothing: a run that nobody waits for has no one to throw to.
  virtual void let_finish() noexcept = 0;

  // Waits for the segment's kernels, throws the error that one recorded, and gives its counts.
  // Large downloads go on, until each is collected or end_segment() is called.
  virtual const int64_t* wait() = 0;
  virtual void collect(int download, Tensor& to) = 0;
  virtual void end_segment() = 0;

  // Copies finished results to the host, and waits.
  virtual void download(void* to, const void* from, int64_t bytes) = 0;

  // For a queue whose run has finished, or that a caller's graph holds.
  virtual UnseenErrors take_unseen_errors() = 0;

  // Whether a graph that the caller captured still uses the queue's memory.
  virtual bool is_held_by_graph() const = 0;

  // Keeps `owner`, which owns this queue, until then.
  virtual void leave_to_graph(std::shared_ptr<void> owner) = 0;
};

}  // namespace winnow
