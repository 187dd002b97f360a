#include "cuda_kernels/indexing/gather.h"
#include "cuda_kernels/indexing/row_locator.cuh"

namespace winnow {
namespace indexing {
namespace {

constexpr int kStagedThreads = 512;
constexpr int kStagedPerThread = 4;

// Rows of a vector or more. A warp's loads and stores both run along rows.
template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads, kMinBlocks<Unit, Index>)
    gather_rows(Run run, RowLocator<Index> locator, UnitWalk<Index> walk,
                const Unit* __restrict__ data, const void* indices, Unit* __restrict__ output) {
  constexpr int kUnits = kUnitsPerThread<Unit>;
  const Index units = run.size(locator.items) * run.size(walk.row_units.size);
  if (units == 0) return locator.check_indices(run, indices);
  walk.template for_each_share<kUnits>(
      run, units, [&](const auto& items, auto& rows) { locator.locate(run, indices, items, rows); },
      [&](Index first, const Index(&offsets)[kUnits]) {
        Unit values[kUnits];
#pragma unroll
        for (int i = 0; i < kUnits; ++i)
          values[i] = offsets[i] == kNowhere<Index> ? Unit{} : __ldg(data + offsets[i]);
#pragma unroll
        for (int i = 0; i < kUnits; ++i)
          if (first + i * kWarpSize < units) output[first + i * kWarpSize] = values[i];
      });
}

// Consecutive units of the output, which leave in one store.
template <typename Unit>
struct alignas(sizeof(Unit) == 1 ? 8 : kVectorBytes) Packet {
  static constexpr int kUnits = sizeof(Unit) == 1 ? 8 : kVectorBytes / sizeof(Unit);
  Unit units[kUnits];
};

// Rows narrower than a vector.
template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads)
    gather_packed(Run run, RowLocator<Index> locator, Radix<Index> row_units,
                  const Unit* __restrict__ data, const void* indices, Unit* __restrict__ output) {
  constexpr int kUnits = Packet<Unit>::kUnits;
  const Index width = run.size(row_units.size), units = run.size(locator.items) * width;
  if (units == 0) return locator.check_indices(run, indices);
  for (Index first = thread_in_grid<Index>() * kUnits; first < units;
       first += threads_in_grid<Index>() * kUnits) {
    Index items[kUnits], columns[kUnits], rows[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) items[i] = first + i;
    row_units.divide(run, items, items, columns);
    locator.locate(run, indices, items, rows);

    Packet<Unit> packet;
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      packet.units[i] =
          rows[i] == kNowhere<Index> ? Unit{} : __ldg(data + (rows[i] * width + columns[i]));
    if (first + kUnits <= units) {
      *reinterpret_cast<Packet<Unit>*>(output + first) = packet;
      continue;
    }
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      if (first + i < units) output[first + i] = packet.units[i];
  }
}

struct Staging {
  Dim slabs;
  Dim items_per_slab;
  Dim rows_per_slab;
  int64_t parts;  // How many blocks share a slab's items.
};

// Many picks of single units from a short slab, which a block first copies to shared memory.
template <typename Unit>
__global__ void __launch_bounds__(kStagedThreads)
    gather_staged(Run run, RowLocator<uint32_t> locator, Staging staging,
                  const Unit* __restrict__ data, const void* indices, Unit* __restrict__ output) {
  extern __shared__ uint4 shared[];
  Unit* staged = reinterpret_cast<Unit*>(shared);
  if (run.size(locator.items) == 0) return locator.check_indices(run, indices);
  const uint32_t parts = staging.parts, slab = blockIdx.x / parts;
  if (slab >= run.size(staging.slabs)) return;

  const uint32_t length = run.size(staging.rows_per_slab), first_row = slab * length;
#pragma unroll 8
  for (uint32_t row = threadIdx.x; row < length; row += kStagedThreads)
    staged[row] = data[first_row + row];
  __syncthreads();

  constexpr uint32_t kRound = kStagedThreads * kStagedPerThread;
  const uint32_t count = run.size(staging.items_per_slab), end = (slab + 1) * count;
  for (uint32_t first = slab * count + blockIdx.x % parts * kRound + threadIdx.x; first < end;
       first += parts * kRound) {
    uint32_t items[kStagedPerThread], rows[kStagedPerThread];
#pragma unroll
    for (int i = 0; i < kStagedPerThread; ++i) {
      const uint32_t item = first + i * kStagedThreads;
      items[i] = item < end ? item : kNowhere<uint32_t>;
    }
    locator.locate(run, indices, items, rows);
#pragma unroll
    for (int i = 0; i < kStagedPerThread; ++i)
      if (items[i] < end)
        output[items[i]] = rows[i] == kNowhere<uint32_t> ? Unit{} : staged[rows[i] - first_row];
  }
}

// How many blocks should stage each slab, or 0 where the copies would not pay.
int64_t staging_parts(const IndexPlan& plan, const RowLayout& layout, const Recorder& recorder) {
  if (!layout.narrow || !provably_equal(layout.row_units, 1) || layout.unit_bytes == kVectorBytes)
    return 0;
  const int64_t rows = plan.rows_per_slab.capacity(), slabs = plan.slabs.capacity();
  const int64_t room = std::min<int64_t>(recorder.tuning("gather_max_staged_bytes"),
                                         recorder.device().max_shared_bytes);
  if (slabs == 0 || rows * layout.unit_bytes > room) return 0;
  const int64_t picks_per_block =
      std::max({rows, recorder.tuning("gather_min_staged_picks"), int64_t{1}});
  const int64_t parts = plan.items_per_slab.capacity() / picks_per_block;
  if (slabs * parts < recorder.tuning("gather_min_staged_blocks")) return 0;
  return std::min(parts, ceil_div(grid_for(layout.work, 1, recorder).blocks, slabs));
}

}  // namespace
}  // namespace indexing

void launch_gather(const IndexPlan& plan, DeviceRef data, DeviceRef indices, DeviceRef output,
                   Recorder& recorder) {
  using namespace indexing;
  const RowLayout layout(plan, {data, output}, recorder);
  const int64_t parts = staging_parts(plan, layout, recorder);
  const bool packed =
      layout.row_bytes.capacity() < kVectorBytes && output.alignment() == kVectorBytes;

  with_unit(layout.unit_bytes, [&]<typename Unit>() {
    with_index(layout.narrow, [&]<typename Index>() {
      const auto launch = [&](const char* name, auto kernel, Grid grid, const auto& geometry) {
        recorder.launch(name, kernel, grid, recorder.run(), RowLocator<Index>(plan), geometry, data,
                        indices, output);
      };
      if constexpr (sizeof(Unit) < kVectorBytes && sizeof(Index) == sizeof(uint32_t)) {
        const int shared_bytes = static_cast<int>(plan.rows_per_slab.capacity() * sizeof(Unit));
        if (parts > 0)
          return launch("gather_staged", gather_staged<Unit>,
                        {plan.slabs.capacity() * parts, kStagedThreads, shared_bytes},
                        Staging{plan.slabs, plan.items_per_slab, plan.rows_per_slab, parts});
      }
      if constexpr (sizeof(Unit) < kVectorBytes) {
        if (packed)
          return launch("gather_packed", gather_packed<Unit, Index>,
                        grid_for(layout.work, Packet<Unit>::kUnits, recorder),
                        Radix<Index>(layout.row_units));
      }
      launch(layout.wide ? "gather_wide_rows" : "gather_rows", gather_rows<Unit, Index>,
             grid_for(layout.work, kUnitsPerThread<Unit>, recorder), layout.walk<Index>());
    });
  });
}

}  // namespace winnow
