#include "cuda_kernels/indexing/row_walk.cuh"
#include "cuda_kernels/indexing/scatter.h"
#include "cuda_kernels/indexing/undo_log.cuh"

namespace winnow {
namespace indexing {
namespace {

// A CacheUpdatePlan as a kernel argument. Each line is walked from its write index on, around its
// end: first what is written, and then, unless the cache is updated in place, what is kept.
template <typename Index>
struct CacheWalk {
  Dim batch;
  Dim length;
  Dim written;
  Dim row_units;
  Radix<Index> lines;
  Radix<Index> walked_units;  // Of one line.
  int32_t circular;
  int32_t all_or_nothing;
  int64_t in_place;

  // The row at which a sample's update starts, or -1 after recording a bad index.
  __device__ int64_t first_row(Run run, const int64_t* write_indices, Index sample) const {
    const int64_t index = write_indices == nullptr ? 0 : __ldg(write_indices + sample);
    const int64_t rows = run.size(length), last = circular ? rows - 1 : rows - run.size(written);
    if (in_range(index, last + 1)) return index;
    if (circular) return rows == 0 ? 0 : wrap_index(index % rows, rows);
    run.fail(FaultKind::kValueOutOfRange, sample, index, last);
    return -1;
  }

  // For a whole block to call. Each checks every index, which is cheaper than another launch.
  __device__ bool is_refused(Run run, const int64_t* write_indices) const {
    bool failed = threadIdx.x == 0 && run.has_failed();
    const Index checks = write_indices == nullptr || circular ? 0 : run.size(batch);
    for (Index sample = threadIdx.x; sample < checks; sample += kThreads)
      failed |= first_row(run, write_indices, sample) < 0;
    return __syncthreads_or(failed);
  }
};

template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads, kMinBlocks<uint4, Index>)
    update_cache(Run run, CacheWalk<Index> walk, const Unit* __restrict__ cache,
                 const int64_t* write_indices, const Unit* __restrict__ update,
                 Unit* __restrict__ output) {
  constexpr int kUnits = kUnitsPerThread<uint4>;
  if (walk.all_or_nothing && walk.is_refused(run, write_indices)) return;
  const Index batch = run.size(walk.batch), threads = threads_in_grid<Index>();
  const Index units = batch * run.size(walk.lines.size) * run.size(walk.walked_units.size);
  if (units == 0)
    for (Index sample = thread_in_grid<Index>(); sample < batch; sample += threads)
      walk.first_row(run, write_indices, sample);

  const Index width = run.size(walk.row_units);
  const Index line_units = run.size(walk.length) * width;
  const Index written_units = run.size(walk.written) * width;
  for (Index first = Index{blockIdx.x} * kThreads * kUnits + threadIdx.x; first < units;
       first += threads * kUnits) {
    // Find each unit's line and sample.
    Index numbers[kUnits], lines[kUnits], steps[kUnits], samples[kUnits], targets[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) numbers[i] = first + i * kThreads;
    walk.walked_units.divide(run, numbers, lines, steps);
    walk.lines.divide(run, lines, samples, numbers);

    // Load it from the update or the cache, and then store all at once.
    Unit values[kUnits] = {};
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      targets[i] = kNowhere<Index>;
      if (samples[i] >= batch) continue;
      const int64_t start = walk.first_row(run, write_indices, samples[i]);
      const bool is_written = start >= 0 && steps[i] < written_units;
      if (!is_written && walk.in_place) continue;
      const Index place = (start < 0 ? 0 : Index(start)) * width + steps[i];
      targets[i] = lines[i] * line_units + (place < line_units ? place : place - line_units);
      values[i] =
          __ldg(is_written ? update + (lines[i] * written_units + steps[i]) : cache + targets[i]);
    }
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      if (targets[i] != kNowhere<Index>) output[targets[i]] = values[i];
  }
}

template <typename Unit>
__global__ void __launch_bounds__(kThreads)
    save_cache_rows(Run run, CacheWalk<uint64_t> walk, LogShape shape, const Unit* cache,
                    const int64_t* write_indices, LogHeader* log) {
  const uint64_t width = run.size(walk.row_units), lines = run.size(walk.lines.size);
  const uint64_t written_units = run.size(walk.written) * width;
  const uint64_t line_units = run.size(walk.length) * width;
  save_units(shape, run.size(walk.batch) * lines * written_units, cache, log, [&](uint64_t unit) {
    const uint64_t line = unit / written_units;
    const int64_t start = walk.first_row(run, write_indices, line / lines);
    if (start < 0) return kNowhere<uint64_t>;
    return line * line_units + (start * width + unit % written_units) % line_units;
  });
}

}  // namespace
}  // namespace indexing

DeviceRef launch_save_cache_rows(const CacheUpdatePlan& plan, const ScatterBuffers& buffers,
                                 Recorder& recorder) {
  using namespace indexing;
  const Dim row_bytes = plan.row_elements * dtype_size(plan.type);
  const int unit_bytes = widest_unit(row_bytes, {buffers.data});
  const Dim row_units = row_bytes / unit_bytes;
  const LogShape shape(capacity({plan.batch, plan.lines, plan.written, row_units}), buffers.data);
  if (shape.capacity == 0) return {};
  const CacheWalk<uint64_t> walk{.batch = plan.batch,
                                 .length = plan.length,
                                 .written = plan.written,
                                 .row_units = row_units,
                                 .lines = Radix<uint64_t>(plan.lines),
                                 .circular = plan.circular};
  const DeviceRef log = recorder.scratch(shape.bytes(unit_bytes));
  with_unit(unit_bytes, [&]<typename Unit>() {
    recorder.launch("save_rows", save_cache_rows<Unit>, grid_for(shape.capacity, 1, recorder),
                    recorder.run(), walk, shape, buffers.data, buffers.indices, log);
  });
  return log;
}

void launch_cache_update(const CacheUpdatePlan& plan, const ScatterBuffers& buffers,
                         Recorder& recorder) {
  using namespace indexing;
  const Dim row_bytes = plan.row_elements * dtype_size(plan.type);
  const int unit_bytes = widest_unit(row_bytes, {buffers.data, buffers.updates, buffers.output});
  const Dim row_units = row_bytes / unit_bytes;
  const Dim walked = (buffers.in_place() ? plan.written : plan.length) * row_units;
  const int64_t lines = plan.batch.capacity() * plan.lines.capacity();
  const int64_t checks = buffers.indices ? plan.batch.capacity() : 0;
  const int64_t span = lines * plan.length.capacity() * row_units.capacity();
  const Grid grid =
      grid_for(std::max(lines * walked.capacity(), checks), kUnitsPerThread<uint4>, recorder);

  with_unit(unit_bytes, [&]<typename Unit>() {
    with_index(is_narrow_span(std::max(span, checks), recorder), [&]<typename Index>() {
      const CacheWalk<Index> walk{plan.batch,
                                  plan.length,
                                  plan.written,
                                  row_units,
                                  Radix<Index>(plan.lines),
                                  Radix<Index>(walked),
                                  plan.circular,
                                  buffers.all_or_nothing,
                                  buffers.in_place()};
      recorder.launch("cache_update", update_cache<Unit, Index>, grid, recorder.run(), walk,
                      buffers.data, buffers.indices, buffers.updates, buffers.output);
    });
  });
}

}  // namespace winnow
