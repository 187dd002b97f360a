// What Python holds of a run on a stream.
#pragma once

#include "python/bindings/bindings.h"
#include "python/bindings/lent_outputs.h"
#include "python/bindings/stream.h"
#include "winnow/cuda.h"

namespace winnow::python {

struct Enqueued {
  Stream stream;
  int gpu;
  PendingRun run;
  std::weak_ptr<LentOutputs> lender;
};

nb::object to_python(Enqueued run);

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
