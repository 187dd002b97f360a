// Makes updates of a caller's state all or nothing. Before a scatter overwrites part of it, a log
// takes the old bytes of just that part, and a run that fails puts them back.
#pragma once

#include "cuda_kernels/indexing/scatter.h"

namespace winnow {

// Each is one launch, and gives the log; or is none, where nothing would be written.
DeviceRef launch_save_rows(const IndexPlan& plan, const ScatterBuffers& buffers,
                           Recorder& recorder);
DeviceRef launch_save_cache_rows(const CacheUpdatePlan& plan, const ScatterBuffers& buffers,
                                 Recorder& recorder);

struct UndoLog {
  int32_t log;    // Both are buffers.
  int32_t state;  // What the log was taken from.
};

enum class Restore : int32_t { kAfterFault, kAlways };

// The launches that apply the logs, last one first.
std::vector<Launch> restore_launches(std::span<const UndoLog> logs, Restore when,
                                     DeviceRef run_state);

}  // namespace winnow
