#include "cuda_kernels/indexing/gather.h"
#include "cuda_kernels/indexing/row_walk.cuh"

namespace winnow {
namespace indexing {
namespace {

constexpr int kStagedThreads = 512;
constexpr int kStagedPerThread = 4;

// Neighbouring lanes take neighbouring units of the output, so a warp reads its indices and
// stores its rows in whole sectors, however narrow the rows are.
template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads, kMinBlocks<Unit, Index>)
    gather_rows(Run run, RowWalk<Index> walk, const Unit* __restrict__ data, const void* indices,
                Unit* __restrict__ output) {
  constexpr int kUnits = kUnitsPerThread<Unit>;
  walk.template for_each_share<Unit>(run, indices, [&](const UnitShare<Unit, Index>& share) {
    Unit values[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      values[i] = share.has_place(i) ? __ldg(data + share.offsets[i]) : Unit{};
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      if (const Index at = share.first + i * kWarpSize; at < share.end) output[at] = values[i];
  });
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
  with_unit(layout.unit_bytes, [&]<typename Unit>() {
    with_index(layout.narrow, [&]<typename Index>() {
      const RowLocator<Index> locator(plan);
      if constexpr (sizeof(Unit) < kVectorBytes && sizeof(Index) == sizeof(uint32_t)) {
        if (staging.parts > 0) {
          const int64_t units = staging.slabs_per_block * plan.rows_per_slab.capacity();
          const Grid grid{staging.blocks(), kStagedThreads, static_cast<int>(units * sizeof(Unit))};
          return recorder.launch("gather_staged", gather_staged<Unit>, grid, recorder.run(),
                                 locator, staging, data, indices, output);
        }
      }
      recorder.launch(layout.wide ? "gather_wide_rows" : "gather_rows", gather_rows<Unit, Index>,
                      grid_for(layout.work, kUnitsPerThread<Unit>, recorder), recorder.run(),
                      RowWalk<Index>(locator, layout), data, indices, output);
    });
  });
}

}  // namespace winnow
