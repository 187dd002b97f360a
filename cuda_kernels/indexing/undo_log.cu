#include "cuda_kernels/indexing/undo_log.cuh"

namespace winnow {
namespace indexing {
namespace {

template <typename Unit>
__global__ void __launch_bounds__(kThreads)
    save_rows(Run run, RowLocator<uint64_t> locator, Dim row_units, LogShape shape,
              const Unit* data, const void* indices, LogHeader* log) {
  const uint64_t width = run.size(row_units);
  save_units(shape, run.size(locator.items) * width, data, log, [&](uint64_t unit) {
    uint64_t row[1];
    locator.locate<1>(run, indices, {unit / width}, row);
    return row[0] == kNowhere<uint64_t> ? row[0] : row[0] * width + unit % width;
  });
}

// As many as fit well within a kernel's 4 KB of arguments.
constexpr int kLogsInLaunch = 128;

struct Logs {
  struct Entry {
    LogHeader* log;
    uint8_t* state;
  };

  Entry entries[kLogsInLaunch];
  int32_t count;
  Restore when;
};

// One block, since the logs of one buffer must apply in order, and only a failed run has any work.
__global__ void __launch_bounds__(kThreads) restore(const RunState* run_state, Logs logs) {
  if (logs.when == Restore::kAfterFault && run_state->fault_rank == 0) return;
  for (int entry = 0; entry < logs.count; ++entry) {
    LogHeader* const log = logs.entries[entry].log;
    uint8_t* const state = logs.entries[entry].state;
    // Updates that shared a place all saved the same bytes, so their order does not matter.
    with_unit(static_cast<int>(log->unit_bytes), [&]<typename Unit>() {
      for (int64_t at = threadIdx.x; at < log->units; at += kThreads)
        if (const int64_t offset = log->offsets()[at]; offset >= 0)
          *reinterpret_cast<Unit*>(state + offset) = log->values<Unit>()[at];
    });
    __syncthreads();
  }
}

}  // namespace
}  // namespace indexing

DeviceRef launch_save_rows(const IndexPlan& plan, const ScatterBuffers& buffers,
                           Recorder& recorder) {
  using namespace indexing;
  const RowLayout layout(plan, {buffers.data}, recorder);
  const LogShape shape(plan.items.capacity() * layout.row_units.capacity(), buffers.data);
  if (shape.capacity == 0) return {};
  const DeviceRef log = recorder.scratch(shape.bytes(layout.unit_bytes));
  with_unit(layout.unit_bytes, [&]<typename Unit>() {
    recorder.launch("save_rows", save_rows<Unit>, grid_for(shape.capacity, 1, recorder),
                    recorder.run(), RowLocator<uint64_t>(plan), layout.row_units, shape,
                    buffers.data, buffers.indices, log);
  });
  return log;
}

std::vector<Launch> restore_launches(std::span<const UndoLog> logs, Restore when,
                                     DeviceRef run_state) {
  using namespace indexing;
  std::vector<Launch> launches;
  while (!logs.empty()) {
    Launch& launch = launches.emplace_back(Launch{.name = "restore_state",
                                                  .kernel = reinterpret_cast<const void*>(restore),
                                                  .grid = {1, kThreads}});
    const Logs table{{}, static_cast<int32_t>(std::min<size_t>(logs.size(), kLogsInLaunch)), when};
    launch.add_pointer(run_state, false);
    launch.add_value(&table, sizeof(table));
    int32_t at = launch.argument_offsets.back();
    for (int i = 0; i < table.count; ++i, at += sizeof(Logs::Entry)) {
      launch.uses.push_back({{logs.back().log}, at, false});
      launch.uses.push_back({{logs.back().state}, at + int32_t{sizeof(void*)}, true});
      logs = logs.first(logs.size() - 1);
    }
  }
  return launches;
}

}  // namespace winnow
