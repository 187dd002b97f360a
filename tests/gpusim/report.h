// The simulator's link to the outside: its options, its counters and its fault reports.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>

#include "tests/gpusim/counters.h"

namespace gpusim {

struct Options {
  bool checks;
  bool decode_all;
  uint64_t seed;
  uint64_t max_instructions;
  uint64_t failing_call;
  uint64_t failing_allocation;
};

const Options& options();

Counters& totals();
void count(const Counters& increment, const std::string& kernel = {});

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);

// Reports the message and ends the process with status 86.
[[noreturn]] void fault(const std::string& message);

// State that is never destroyed, since programs call CUDA from their own static destructors.
template <typename T>
T& immortal() {
  static T* const instance = new T;
  return *instance;
}

// Guards all of the simulator's state: one call at a time runs, to its end.
inline std::recursive_mutex& simulator_mutex() { return immortal<std::recursive_mutex>(); }

}  // namespace gpusim
