#include "tests/gpusim/runtime/pool.h"

#include <algorithm>

namespace gpusim {
namespace {

bool follows(const Clock& later, const Clock& earlier) {
  return std::all_of(earlier.begin(), earlier.end(), [&](const auto& entry) {
    const auto known = later.find(entry.first);
    return (known != later.end() && known->second >= entry.second) ||
           stream_order().host_follows({entry});
  });
}

// What is in use, or is freed by work that does not come before `clock`.
uint64_t bytes_out_of_reach(Pool& pool, const Clock& clock) {
  pool.unfinished_frees.remove_if([](const Pool::Free& free) { return follows({}, free.clock); });
  uint64_t bytes = pool.used;
  for (const Pool::Free& free : pool.unfinished_frees) {
    if (!follows(clock, free.clock)) bytes += free.bytes;
  }
  return bytes;
}

}  // namespace

void Pool::make_room(uint64_t bytes, Stream& stream) {
  require(bytes <= limit - used, cudaErrorMemoryAllocation);
  if (bytes_out_of_reach(*this, stream.clock) + bytes <= limit) return;
  require(policy(cudaMemPoolReuseAllowInternalDependencies) != 0, cudaErrorMemoryAllocation);
  for (const Free& free : unfinished_frees) stream_order().join(stream.clock, free.clock);
}

void Pool::take(uint64_t bytes, const Stream& stream) {
  uint64_t wanted = bytes;
  for (Free& free : unfinished_frees) {
    if (!follows(stream.clock, free.clock)) continue;
    const uint64_t reused = std::min(wanted, free.bytes);
    free.bytes -= reused;
    wanted -= reused;
  }
  unfinished_frees.remove_if([](const Free& free) { return free.bytes == 0; });
  used += bytes;
  used_high = std::max(used_high, used);
  reserved = std::max(reserved, whole_pool_units(bytes_out_of_reach(*this, {})));
  reserved_high = std::max(reserved_high, reserved);
}

void Pool::give_back(uint64_t bytes, const Clock& freed) {
  used -= bytes;
  unfinished_frees.push_back({bytes, freed});
}

void Pool::release_down_to(uint64_t kept) {
  reserved = whole_pool_units(std::max(bytes_out_of_reach(*this, {}), std::min(reserved, kept)));
}

}  // namespace gpusim
