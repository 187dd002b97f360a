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
  int32_t parts = 0;            // How many blocks share a slab's items; 0 where none is staged.
  int32_t slabs_per_block = 1;  // More only where every slab has the same indices.

  int64_t blocks() const { return ceil_div(slabs.capacity(), slabs_per_block) * parts; }
};

// The whole block calls it.
template <typename Unit>
__device__ void copy_to_shared(const Unit* __restrict__ from, uint32_t units, uint4* to) {
  constexpr uint32_t kUnitsPerVector = kVectorBytes / sizeof(Unit);
  const bool is_aligned = reinterpret_cast<uintptr_t>(from) % kVectorBytes == 0;
  const uint32_t vectors = is_aligned ? units / kUnitsPerVector : 0;
#pragma unroll 4
  for (uint32_t at = threadIdx.x; at < vectors; at += kStagedThreads)
    to[at] = __ldg(reinterpret_cast<const uint4*>(from) + at);
#pragma unroll 8
  for (uint32_t at = vectors * kUnitsPerVector + threadIdx.x; at < units; at += kStagedThreads)
    reinterpret_cast<Unit*>(to)[at] = __ldg(from + at);
  __syncthreads();
}

// Many picks of single units from short slabs.
template <typename Unit>
__global__ void __launch_bounds__(kStagedThreads)
    gather_staged(Run run, RowLocator<uint32_t> locator, Staging staging,
                  const Unit* __restrict__ data, const void* indices, Unit* __restrict__ output) {
  extern __shared__ uint4 shared[];
  if (run.size(locator.items) == 0) return locator.check_indices(run, indices);
  const uint32_t parts = staging.parts, slab = blockIdx.x / parts * staging.slabs_per_block;
  if (slab >= run.size(staging.slabs)) return;

  // Copy the block's slabs to shared memory.
  const uint32_t slabs =
      ::min(uint32_t(run.size(staging.slabs)) - slab, uint32_t(staging.slabs_per_block));
  const uint32_t length = run.size(staging.rows_per_slab), first_row = slab * length;
  copy_to_shared(data + first_row, slabs * length, shared);

  constexpr uint32_t kRound = kStagedThreads * kStagedPerThread;
  const uint32_t count = run.size(staging.items_per_slab), end = (slab + 1) * count;
  for (uint32_t first = slab * count + blockIdx.x % parts * kRound + threadIdx.x; first < end;
       first += parts * kRound) {
    // Read some indices, for the first slab.
    uint32_t items[kStagedPerThread], rows[kStagedPerThread];
#pragma unroll
    for (int i = 0; i < kStagedPerThread; ++i) {
      const uint32_t item = first + i * kStagedThreads;
      items[i] = item < end ? item : kNowhere<uint32_t>;
    }
    locator.locate(run, indices, items, rows);

    // Pick those places from each slab.
    const Unit* staged = reinterpret_cast<const Unit*>(shared);
    Unit* to = output + first;
#pragma unroll 1
    for (uint32_t done = 0; done < slabs; ++done, staged += length, to += count) {
#pragma unroll
      for (int i = 0; i < kStagedPerThread; ++i)
        if (items[i] < end)
          to[i * kStagedThreads] =
              rows[i] == kNowhere<uint32_t> ? Unit{} : staged[rows[i] - first_row];
    }
  }
}

// Staging pays once the picks would fetch most of a slab's sectors anyway.
Staging plan_staging(const IndexPlan& plan, const RowLayout& layout, const Recorder& recorder) {
  Staging staging{plan.slabs, plan.items_per_slab, plan.rows_per_slab};
  if (!layout.narrow || !provably_equal(layout.row_units, 1) || layout.unit_bytes == kVectorBytes)
    return staging;
  const int64_t rows = plan.rows_per_slab.capacity(), slabs = plan.slabs.capacity();
  const int64_t picks = plan.items_per_slab.capacity(), slab_bytes = rows * layout.unit_bytes;
  const int64_t room = std::min<int64_t>(recorder.tuning("gather_max_staged_bytes"),
                                         recorder.device().max_shared_bytes);
  const int64_t least_picks = std::max<int64_t>(recorder.tuning("gather_min_staged_picks"), 1);
  const int64_t least_blocks = std::max<int64_t>(recorder.tuning("gather_min_staged_blocks"), 1);
  if (slabs == 0 || slab_bytes > room || picks < std::max(least_picks, slab_bytes / kVectorBytes))
    return staging;
  const int64_t parts = std::max<int64_t>(picks / std::max(rows, least_picks), 1);
  if (slabs * parts < least_blocks) return staging;
  staging.parts = std::min(parts, ceil_div(grid_for(layout.work, 1, recorder).blocks, slabs));

  // A block that takes several slabs reads their indices once, but plenty of blocks must remain.
  constexpr int64_t kMostSlabs = 8, kPlenty = 4;
  if (provably_equal(plan.tuples, plan.items_per_slab) && slab_bytes > 0)
    staging.slabs_per_block = std::clamp<int64_t>(
        std::min({room / slab_bytes, slabs, slabs * staging.parts / least_blocks / kPlenty}), 1,
        kMostSlabs);
  return staging;
}

}  // namespace
}  // namespace indexing

void launch_gather(const IndexPlan& plan, DeviceRef data, DeviceRef indices, DeviceRef output,
                   Recorder& recorder) {
  using namespace indexing;
  const RowLayout layout(plan, {data, output}, recorder);
  const Staging staging = plan_staging(plan, layout, recorder);
  const bool packed =
      layout.row_bytes.capacity() < kVectorBytes && output.alignment() == kVectorBytes;

  with_unit(layout.unit_bytes, [&]<typename Unit>() {
    with_index(layout.narrow, [&]<typename Index>() {
      const auto launch = [&](const char* name, auto kernel, Grid grid, const auto& geometry) {
        recorder.launch(name, kernel, grid, recorder.run(), RowLocator<Index>(plan), geometry, data,
                        indices, output);
      };
      if constexpr (sizeof(Unit) < kVectorBytes && sizeof(Index) == sizeof(uint32_t)) {
        if (staging.parts > 0) {
          const int64_t units = staging.slabs_per_block * plan.rows_per_slab.capacity();
          const Grid grid{staging.blocks(), kStagedThreads, static_cast<int>(units * sizeof(Unit))};
          return launch("gather_staged", gather_staged<Unit>, grid, staging);
        }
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
