// What the gpusim program and the stand-in runtime, loaded into its children, agree on.
#pragma once

#include <cstdint>

#include "tests/gpusim/counters.h"

namespace gpusim {

constexpr int kFaultStatus = 86;

// Options travel in the environment.
constexpr const char* kNoChecksVariable = "GPUSIM_NO_CHECKS";
constexpr const char* kSeedVariable = "GPUSIM_SEED";
constexpr const char* kMaxInstructionsVariable = "GPUSIM_MAX_INSTRUCTIONS";
constexpr const char* kDecodeAllVariable = "GPUSIM_DECODE_ALL";
constexpr const char* kFailCallVariable = "GPUSIM_FAIL_CALL";
constexpr const char* kFailAllocationVariable = "GPUSIM_FAIL_ALLOCATION";
constexpr const char* kKernelsVariable = "GPUSIM_KERNELS";
constexpr const char* kStatsVariable = "GPUSIM_STATS";
constexpr const char* kDevicesVariable = "GPUSIM_DEVICES";
constexpr const char* kCardVariable = "GPUSIM_CARD";

constexpr const char* kCardDefects[] = {"old-driver", "old-card", "no-image", "no-pools", "broken"};

// Names a file to which every process appends lines: kFaultLine, or the increments of
// kCounterFields followed by the kernel's name, if a kernel caused them.
constexpr const char* kJournalVariable = "GPUSIM_JOURNAL";
constexpr const char* kFaultLine = "fault";

struct CounterField {
  const char* name;
  uint64_t Counters::* member;
};

constexpr CounterField kCounterFields[] = {
    {"launches", &Counters::launches},
    {"device_copies", &Counters::device_copies},
    {"graph_launches", &Counters::graph_launches},
    {"host_syncs", &Counters::host_syncs},
    {"device_allocations", &Counters::device_allocations},
    {"h2d_bytes", &Counters::h2d_bytes},
    {"d2h_bytes", &Counters::d2h_bytes},
    {"global_read_bytes", &Counters::global_read_bytes},
    {"global_write_bytes", &Counters::global_write_bytes},
    {"global_sectors", &Counters::global_sectors},
    {"shared_bank_conflicts", &Counters::shared_bank_conflicts},
    {"warp_instructions", &Counters::warp_instructions},
    {"pinned_allocations", &Counters::pinned_allocations},
};

inline void accumulate(Counters& total, const Counters& increment) {
  for (const CounterField& field : kCounterFields) total.*field.member += increment.*field.member;
}

}  // namespace gpusim
