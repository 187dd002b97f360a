// The accounts of a cudaMemPool_t. Its memory is never really reused.
#pragma once

#include <list>
#include <map>

#include "tests/gpusim/device/limits.h"
#include "tests/gpusim/runtime/streams.h"

namespace gpusim {

struct Pool {
  // Throws cudaErrorMemoryAllocation where the pool would have to pass its limit. To avoid that, it
  // may make the stream wait for another's frees, if the pool's policy allows.
  void make_room(uint64_t bytes, Stream& stream);
  void take(uint64_t bytes, const Stream& stream);

  // The bytes stay reserved for streams that follow `freed`, until the host has waited for it.
  void give_back(uint64_t bytes, const Clock& freed);

  void release_down_to(uint64_t kept);
  int& policy(cudaMemPoolAttr attribute) {
    return policies.try_emplace(attribute, 1).first->second;
  }

  struct Free {
    uint64_t bytes;
    Clock clock;
  };

  int device = 0;
  uint64_t limit = kDeviceBytes;
  uint64_t used = 0;
  uint64_t used_high = 0;
  uint64_t reserved = 0;
  uint64_t reserved_high = 0;
  uint64_t release_threshold = 0;
  std::map<cudaMemPoolAttr, int> policies;
  std::list<Free> unfinished_frees;
};

// A pool reserves memory in units of this size.
constexpr uint64_t kPoolUnitBytes = 32 << 20;

inline uint64_t whole_pool_units(uint64_t bytes) {
  return (bytes + kPoolUnitBytes - 1) / kPoolUnitBytes * kPoolUnitBytes;
}

}  // namespace gpusim
