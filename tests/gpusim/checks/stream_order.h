// Work runs as soon as it is enqueued. Vector clocks then tell whether a real device could have run
// two operations the other way round, or the host could have got ahead of one.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tests/gpusim/device/memory.h"

namespace gpusim {

// A sequence of operations: a stream, or one chain of a graph's nodes.
using Timeline = uint32_t;

// For each timeline, how many of its operations are known to come before some point.
using Clock = std::map<Timeline, uint64_t>;

class StreamOrder {
 public:
  Timeline new_timeline();
  void join(Clock& clock, const Clock& other) const;

  // Call after an operation that `clock` precedes. Faults if what it touched conflicts with an
  // operation that does not precede it, and advances the clock past it.
  void finish_operation(const std::string& name, Timeline timeline, Clock& clock);

  // The host has waited for everything before `clock`.
  void host_waited(const Clock& clock);
  void host_waited_for_all();
  bool host_follows(const Clock& clock) const;

  // Protects the pinned pages that unfinished work uses.
  void guard(Allocation& allocation);
  // Lets a host function, which runs in stream order, reach all pinned memory.
  void unguard_all();

  // Faults if the host's access conflicts with an operation that it has not waited for.
  void check_host_access(const Allocation& allocation, uint64_t address, bool writes) const;
  // For memory that is about to be freed without a wait.
  void check_idle(const Allocation& allocation, const char* call) const;

 private:
  struct Use {
    std::string operation;
    Timeline timeline;
    uint64_t tick;
    Access access;
    std::vector<Range> ranges;
  };
  // The uses of an allocation that the host has not waited for.
  struct History {
    std::weak_ptr<Allocation> allocation;
    std::deque<Use> uses;
  };

  void check(const Allocation& allocation, const History& history, const Use& use,
             const Clock& clock) const;
  void forget_completed();

  std::vector<uint64_t> issued_;
  std::vector<uint64_t> completed_;
  std::map<uint64_t, History> histories_;  // By address.
};

StreamOrder& stream_order();

// Installs the signal handler that sees the host touch protected pinned pages.
void watch_host_accesses();

}  // namespace gpusim
