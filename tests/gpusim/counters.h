// A test's view of gpusim: its counters and its fault injection. Nothing needs linking: the
// functions are looked up at run time, and on a real GPU they do nothing and count nothing.
#pragma once

#include <dlfcn.h>

#include <cstdint>

namespace gpusim {

// Totals for this process since the last reset_counters().
struct Counters {
  uint64_t launches = 0;       // Kernels run, those in graphs included.
  uint64_t device_copies = 0;  // Memsets and device-to-device copies, likewise.
  uint64_t graph_launches = 0;
  uint64_t host_syncs = 0;  // Calls that make the host wait for the device.
  uint64_t device_allocations = 0;
  uint64_t h2d_bytes = 0;
  uint64_t d2h_bytes = 0;
  uint64_t global_read_bytes = 0;   // Summed over the lanes of kernels' loads and atomics.
  uint64_t global_write_bytes = 0;  // Summed over the lanes of kernels' stores and atomics.
  uint64_t global_sectors = 0;      // Distinct 32-byte sectors, summed over warp accesses.
  uint64_t shared_bank_conflicts = 0;
  uint64_t warp_instructions = 0;
  uint64_t pinned_allocations = 0;
  uint64_t fallible_calls = 0;  // The calls that fail_call() counts.
  // Levels, which reset_counters() leaves alone.
  uint64_t live_device_bytes = 0;
  uint64_t live_pinned_bytes = 0;
  uint64_t live_handles =
      0;  // Streams, events, graphs, pools, libraries, and those of cuBLAS and cuDNN.
};

namespace detail {

template <typename... Arguments>
bool call(const char* name, Arguments... arguments) {
  void* function = dlsym(RTLD_DEFAULT, name);
  if (function != nullptr) reinterpret_cast<void (*)(Arguments...)>(function)(arguments...);
  return function != nullptr;
}

}  // namespace detail

// Whether this process runs on gpusim.
inline bool active() { return dlsym(RTLD_DEFAULT, "gpusimReadCounters") != nullptr; }

inline void reset_counters() { detail::call("gpusimResetCounters"); }

inline Counters read_counters() {
  Counters counters;
  detail::call("gpusimReadCounters", &counters);
  return counters;
}

// Makes the nth device or pinned allocation from now (1 is the next) fail, once, with
// cudaErrorMemoryAllocation. 0 cancels.
inline void fail_allocation(uint64_t nth) { detail::call("gpusimFailAllocation", nth); }

// Makes the nth CUDA or cuBLAS call from now fail, once, with cudaErrorUnknown. Calls that release
// something or fetch an error are neither counted nor failed. 0 cancels.
inline void fail_call(uint64_t nth) { detail::call("gpusimFailCall", nth); }

// Whether a failure asked for above has yet to happen.
inline bool failure_pending() {
  bool pending = false;
  detail::call("gpusimFailurePending", &pending);
  return pending;
}

}  // namespace gpusim
