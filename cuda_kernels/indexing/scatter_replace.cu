// Scatters with no reduction. Of the updates to one row, only the last is written.
#include "cuda_kernels/indexing/scatter_regimes.cuh"

namespace winnow::indexing {
namespace {

// The gather of rows, reversed.
template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads, kMinBlocks<Unit, Index>)
    write_rows(Run run, RowWalk<Index> walk, const void* indices, const Unit* __restrict__ updates,
               Unit* __restrict__ output) {
  walk.template for_each_share<Unit>(run, indices, [&](const UnitShare<Unit, Index>& share) {
    Unit values[kUnitsPerThread<Unit>];
    share.load_dense(updates, values);
#pragma unroll
    for (int i = 0; i < kUnitsPerThread<Unit>; ++i)
      if (share.has_place(i)) output[share.offsets[i]] = values[i];
  });
}

// Finds each row's last update through a table of (row + 1, item) words in zeroed scratch. It is
// indexed by row where that is no larger, and is otherwise a hash table with linear probing, at
// most half full. claim_rows writes it, only by atomics; write_winners then reads and clears it.
struct Claims {
  using Word = unsigned long long;

  Dim slots;
  uint32_t item_bits;
  uint32_t hashed;

  __device__ void claim(Word* table, uint32_t size, uint64_t row, uint64_t item) const {
    const Word mine = (row + 1) << item_bits | item;
    uint32_t slot = hashed ? bucket_of(row, size) : row;
    for (; hashed; slot = slot + 1 == size ? 0 : slot + 1) {
      const Word held = atomicCAS(table + slot, 0, mine);
      if (held == 0) return;
      if (row_of(held) == row) break;
    }
    atomicMax(table + slot, mine);
  }

  __device__ uint64_t row_of(Word word) const { return (word >> item_bits) - 1; }
  __device__ uint64_t item_of(Word word) const { return word & ((Word{1} << item_bits) - 1); }
};

template <typename Index>
__global__ void __launch_bounds__(kThreads, kMinBlocks<uint4, Index>)
    claim_rows(Run run, RowLocator<Index> locator, Claims claims, SideCopy copy, const void* data,
               const void* indices, void* output, Claims::Word* table) {
  // Each update claims its row, and the latest claim stays.
  const uint32_t slots = run.size(claims.slots);
  for_each_item(run, locator, indices, [&](Index item, Index row) {
    if (row != kNowhere<Index>) claims.claim(table, slots, row, item);
  });
  copy.across_grid(run, data, output);
}

// How the winners' rows are shared out among warps.
template <typename Index>
struct WinnerWalk {
  Radix<Index> row_units;
  int32_t slots_per_warp;  // At most kWarpSize: fewer where rows are wide.
  int32_t all_or_nothing;
};

// Each slot of the table is read once, so its reader can clear it.
template <typename Unit, typename Index>
__global__ void __launch_bounds__(kThreads)
    write_winners(Run run, Claims claims, WinnerWalk<Index> walk, Claims::Word* table,
                  const Unit* __restrict__ updates, Unit* __restrict__ output) {
  constexpr int kUnits = 4;
  const uint64_t slots = run.size(claims.slots), share = walk.slots_per_warp;
  const Index width = run.size(walk.row_units.size);
  const Index units = walk.all_or_nothing && run.has_failed() ? 0 : share * width;
  for (uint64_t first_slot = thread_in_grid<uint64_t>() / kWarpSize * share; first_slot < slots;
       first_slot += threads_in_grid<uint64_t>() / kWarpSize * share) {
    // Each lane takes a claim out of the table.
    const uint64_t slot = first_slot + lane_id();
    const Claims::Word held = lane_id() < share && slot < slots ? table[slot] : 0;
    if (held != 0) table[slot] = 0;
    if (!__any_sync(kAllLanes, held != 0)) continue;

    // The warp moves those rows, laid end to end.
    for (Index first = 0; first < units; first += kUnits * kWarpSize) {
      Index numbers[kUnits], holders[kUnits], columns[kUnits], targets[kUnits];
#pragma unroll
      for (int i = 0; i < kUnits; ++i) numbers[i] = first + i * kWarpSize + lane_id();
      walk.row_units.divide(run, numbers, holders, columns);
      Unit values[kUnits] = {};
#pragma unroll
      for (int i = 0; i < kUnits; ++i) {
        const Claims::Word winner = __shfl_sync(kAllLanes, held, int(holders[i] % kWarpSize));
        targets[i] = kNowhere<Index>;
        if (numbers[i] >= units || winner == 0) continue;
        targets[i] = Index(claims.row_of(winner)) * width + columns[i];
        values[i] = __ldg(updates + (Index(claims.item_of(winner)) * width + columns[i]));
      }
#pragma unroll
      for (int i = 0; i < kUnits; ++i)
        if (targets[i] != kNowhere<Index>) output[targets[i]] = values[i];
    }
  }
}

constexpr int kTileThreads = 1024;

// Each slab's rows are cut into tiles, one for a block.
struct Tiling {
  Dim slabs;
  Dim items_per_slab;
  Dim rows_per_slab;
  int64_t tile_rows;
  int64_t tiles_per_slab;
  int64_t in_place;  // If so, a row with no update is left alone.

  Tiling(const IndexPlan& plan, const ScatterBuffers& buffers, const Recorder& recorder)
      : slabs(plan.slabs),
        items_per_slab(plan.items_per_slab),
        rows_per_slab(plan.rows_per_slab),
        in_place(buffers.in_place()) {
    constexpr int64_t kMinTileBytes = 16 << 10;
    const int64_t rows = rows_per_slab.capacity();
    const int64_t bytes = rows * plan.row_elements.capacity() * dtype_size(plan.type);
    const int64_t most_rows =
        std::clamp<int64_t>(recorder.tuning("scatter_max_tile_rows"), 1,
                            recorder.device().max_shared_bytes / sizeof(uint32_t));
    const int64_t to_fill_device =
        std::min(recorder.device().multiprocessors / std::max<int64_t>(slabs.capacity(), 1),
                 bytes / kMinTileBytes);
    const int64_t tiles = std::max({ceil_div(rows, most_rows), to_fill_device, int64_t{1}});
    tile_rows = std::max<int64_t>(ceil_div(rows, tiles), 1);
    tiles_per_slab = std::max<int64_t>(ceil_div(rows, tile_rows), 1);
  }

  int64_t blocks() const { return slabs.capacity() * tiles_per_slab; }
};

// A block reads all of its slab's indices, keeps its tile's winners in shared memory, and then
// writes the tile in order.
template <typename Unit>
__global__ void __launch_bounds__(kTileThreads)
    write_tiles(Run run, RowLocator<uint32_t> locator, Tiling tiling, Radix<uint32_t> row_units,
                const Unit* __restrict__ data, const void* indices,
                const Unit* __restrict__ updates, Unit* __restrict__ output) {
  extern __shared__ uint32_t winners[];  // Item + 1, or 0 for none. Any thread raises any.
  const uint32_t slab = blockIdx.x / uint32_t(tiling.tiles_per_slab);
  const uint32_t skipped = blockIdx.x % uint32_t(tiling.tiles_per_slab) * tiling.tile_rows;
  const uint32_t length = run.size(tiling.rows_per_slab), count = run.size(tiling.items_per_slab);
  // A slab of no rows still has indices to check.
  if (slab >= run.size(tiling.slabs) || (skipped > 0 && skipped >= length)) return;
  const uint32_t first_row = slab * length + skipped;
  const uint32_t rows = ::min(uint32_t(tiling.tile_rows), length - skipped);

  // Find each row's last update.
  for (uint32_t row = threadIdx.x; row < rows; row += kTileThreads) winners[row] = 0;
  __syncthreads();
  for_each_item<uint32_t>(run, locator, indices, slab * count, (slab + 1) * count, threadIdx.x,
                          kTileThreads, [&](uint32_t item, uint32_t row) {
                            if (row - first_row < rows)
                              atomicMax(&winners[row - first_row], item + 1);
                          });
  __syncthreads();

  // Write each row, from that update or else from the data.
  constexpr int kUnits = 4;
  const uint32_t width = run.size(row_units.size), units = rows * width, origin = first_row * width;
  for (uint32_t first = threadIdx.x; first < units; first += kTileThreads * kUnits) {
    uint32_t at[kUnits], tile_rows[kUnits], columns[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) at[i] = first + i * kTileThreads;
    row_units.divide(run, at, tile_rows, columns);
    Unit values[kUnits] = {};
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      const uint32_t winner = at[i] < units ? winners[tile_rows[i]] : 0;
      if (winner == 0 && tiling.in_place) at[i] = units;
      if (at[i] < units)
        values[i] = __ldg(winner != 0 ? updates + ((winner - 1) * width + columns[i])
                                      : data + (origin + at[i]));
    }
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      if (at[i] < units) output[origin + at[i]] = values[i];
  }
}

}  // namespace

void scatter_distinct(const IndexPlan& plan, ScatterBuffers buffers, Recorder& recorder) {
  copy_data_first(plan, buffers, recorder);
  const RowLayout layout(plan, {buffers.updates, buffers.output}, recorder);
  with_unit(layout.unit_bytes, [&]<typename Unit>() {
    with_index(layout.narrow, [&]<typename Index>() {
      recorder.launch("scatter_distinct", write_rows<Unit, Index>,
                      grid_for(layout.work, kUnitsPerThread<Unit>, recorder), recorder.run(),
                      RowWalk<Index>(RowLocator<Index>(plan, buffers.all_or_nothing), layout),
                      buffers.indices, buffers.updates, buffers.output);
    });
  });
}

bool suits_tiles(const IndexPlan& plan, const ScatterBuffers& buffers, const Recorder& recorder) {
  if (!RowLayout(plan, {buffers.data, buffers.updates, buffers.output}, recorder).narrow)
    return false;
  // Tiles visit every row, which an update in place should not where few rows change.
  const int64_t ratio = recorder.tuning("scatter_tile_scan_ratio");
  if (buffers.in_place() && plan.data_rows.capacity() > ratio * plan.items.capacity()) return false;
  const Tiling tiling(plan, buffers, recorder);
  const int64_t scan = plan.items_per_slab.capacity();
  const bool is_one_wave = tiling.blocks() <= recorder.device().multiprocessors;
  if (is_one_wave && scan <= recorder.tuning("scatter_max_tile_scan")) return true;
  // Shorter tiles would leave most of a block's threads idle.
  return scan <= ratio * tiling.tile_rows && tiling.tile_rows >= kTileThreads / 2;
}

void scatter_by_tiles(const IndexPlan& plan, const ScatterBuffers& buffers, Recorder& recorder) {
  const RowLayout layout(plan, {buffers.data, buffers.updates, buffers.output}, recorder);
  const Tiling tiling(plan, buffers, recorder);
  const Grid grid{tiling.blocks(), kTileThreads,
                  static_cast<int>(tiling.tile_rows * sizeof(uint32_t))};
  with_unit(layout.unit_bytes, [&]<typename Unit>() {
    recorder.launch("scatter_tiles", write_tiles<Unit>, grid, recorder.run(),
                    RowLocator<uint32_t>(plan, buffers.all_or_nothing), tiling,
                    Radix<uint32_t>(layout.row_units), buffers.data, buffers.indices,
                    buffers.updates, buffers.output);
  });
}

bool suits_claims(const IndexPlan& plan) {
  return bits_for(plan.data_rows.capacity()) + bits_for(plan.items.capacity()) <= 64;
}

void scatter_by_claims(const IndexPlan& plan, const ScatterBuffers& buffers, Recorder& recorder) {
  const int64_t items = plan.items.capacity(), rows = plan.data_rows.capacity();
  const bool hashed = rows > 2 * items;
  const Claims claims{.slots = hashed ? plan.items * 2 : plan.data_rows,
                      .item_bits = static_cast<uint32_t>(bits_for(items)),
                      .hashed = hashed};
  const int64_t slots = claims.slots.capacity();
  const DeviceRef table = recorder.zeroed_scratch(slots * sizeof(Claims::Word));
  const SideCopy copy(plan, buffers, recorder);
  with_index(RowLayout(plan, {buffers.output}, recorder).narrow, [&]<typename Index>() {
    recorder.launch("scatter_claim", claim_rows<Index>,
                    grid_for(std::max(items, copy.vectors()), kItemsPerThread, recorder),
                    recorder.run(), RowLocator<Index>(plan), claims, copy, buffers.data,
                    buffers.indices, buffers.output, table);
  });

  constexpr int64_t kUnitsPerWarp = 8 * kWarpSize;
  const RowLayout layout(plan, {buffers.updates, buffers.output}, recorder);
  const int32_t share =
      std::clamp<int64_t>(kUnitsPerWarp / layout.row_units.capacity(), 1, kWarpSize);
  with_unit(layout.unit_bytes, [&]<typename Unit>() {
    with_index(layout.narrow, [&]<typename Index>() {
      const WinnerWalk<Index> walk{Radix<Index>(layout.row_units), share, buffers.all_or_nothing};
      recorder.launch("scatter_winners", write_winners<Unit, Index>,
                      grid_for(ceil_div(slots, share) * kWarpSize, 1, recorder), recorder.run(),
                      claims, walk, table, buffers.updates, buffers.output);
    });
  });
}

}  // namespace winnow::indexing
