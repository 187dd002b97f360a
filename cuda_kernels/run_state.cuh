// A kernel's view of its run: the sizes that stay on the device, and the error word.
#pragma once

#include "core/dim.h"
#include "core/fault.h"
#include "cuda_kernels/primitives/spin_lock.cuh"

namespace winnow {

inline constexpr int kMaxCounts = 59;

struct FaultRecord {
  static constexpr int kPositionBits = 44;

  // The complement of (step, position), so that the lowest wins a maximum and 0 means no fault.
  unsigned long long rank;
  int64_t kind;  // A FaultKind.
  int64_t value;
  int64_t bound;
};

// What the host needs of a run. It lies in mapped memory, where kernels store it, so a run takes
// no copy.
struct RunReport {
  FaultRecord fault;  // Written under RunState::fault_lock.
  int64_t counts[kMaxCounts];

  // A graph that the caller captured moves each launch's fault here as the next one starts.
  FaultRecord earlier_fault;
  int64_t earlier_faults;
};

// In device memory, for the life of a queue. Nothing clears it between runs but a fault.
struct RunState {
  unsigned long long fault_rank;  // Raised by every thread that fails.
  SpinLock fault_lock;
  RunReport* report;           // Set by the host.
  int64_t counts[kMaxCounts];  // Each is set, in every run, before a later launch reads it.
};

#ifdef __CUDACC__
inline __device__ void store_for_host(FaultRecord* record, const FaultRecord& fault) {
  store_relaxed_system(&record->rank, fault.rank);
  store_relaxed_system(&record->kind, fault.kind);
  store_relaxed_system(&record->value, fault.value);
  store_relaxed_system(&record->bound, fault.bound);
}

// Out of line, so that it takes no room in a kernel's loop.
inline __device__ __noinline__ void record_fault(RunState* state, unsigned long long rank,
                                                 FaultKind kind, int64_t value, int64_t bound) {
  if (atomicMax(&state->fault_rank, rank) >= rank) return;
  // The details take several words, so a thread that has since been outranked must not write.
  const auto is_first = [&] { return load_relaxed(&state->fault_rank) == rank; };
  while (is_first()) {
    if (!state->fault_lock.try_lock()) continue;
    if (is_first())
      store_for_host(&state->report->fault, {rank, static_cast<int64_t>(kind), value, bound});
    return state->fault_lock.unlock();
  }
}
#endif

// The type of a kernel parameter; the launcher passes `recorder.run()` for it.
struct Run {
  RunState* state;
  int64_t step;  // Which node this is, in the order that the run meets them.

#ifdef __CUDACC__
  __device__ int64_t size(const Dim& dim) const { return dim.evaluate(state->counts); }

  // From one thread, for later launches and the host to read. `count` is a Dim from `new_count`.
  __device__ void set_count(const Dim& count, int64_t value) const {
    if (count.is_known()) return;
    state->counts[count.count] = value;
    store_relaxed_system(&state->report->counts[count.count], value);
  }

  // The caller goes on, skipping the bad access and writing zero.
  __device__ void fail(FaultKind kind, int64_t position, int64_t value, int64_t bound) const {
    record_fault(state, ~(uint64_t(step) << FaultRecord::kPositionBits | position), kind, value,
                 bound);
  }

  // Whether an earlier launch has failed. Faults of this one may show or not.
  __device__ bool has_failed() const { return load_relaxed(&state->fault_rank) != 0; }

  // The wrapped index, or -1 after recording that it is out of range.
  __device__ int64_t checked_index(int64_t index, int64_t length, int64_t position) const {
    const int64_t wrapped = wrap_index(index, length);
    if (in_range(wrapped, length)) return wrapped;
    fail(FaultKind::kIndexOutOfRange, position, index, length);
    return -1;
  }
#endif
};

}  // namespace winnow
