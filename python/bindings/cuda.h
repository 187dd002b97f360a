// What Python holds of a run on a stream.
#pragma once

#include <deque>

#include "python/bindings/bindings.h"
#include "python/bindings/lent_outputs.h"
#include "python/bindings/stream.h"
#include "winnow/cuda.h"

namespace winnow::python {

// A run, with the caller's tensors that it reads and writes.
struct Enqueued {
  Stream stream;
  int gpu;
  std::vector<std::shared_ptr<void>> borrowed;
  std::vector<std::shared_ptr<void>> buffers;  // For each output, its buffer's owner or null.
  PendingRun run;
  std::weak_ptr<LentOutputs> lender;
};

// Holds runs that Python has let go of until they finish, since their producers would otherwise
// hand the borrowed memory out again. The GIL guards it.
class UnfinishedRuns {
 public:
  ~UnfinishedRuns();
  void add(std::shared_ptr<Enqueued> run);
  void drop_finished();

 private:
  std::deque<std::shared_ptr<Enqueued>> runs_;
};

nb::object to_python(Enqueued run, std::shared_ptr<UnfinishedRuns> unfinished);

// The index of a GpuPool's GPU, which the C++ class does not tell.
struct Pool {
  GpuPool pool;
  int gpu;
};

template <typename Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release released;
  return work();
}

nb::tuple to_python(const PoolStats& stats);

}  // namespace winnow::python
