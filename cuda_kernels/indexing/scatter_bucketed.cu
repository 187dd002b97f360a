// An ordered scatter of narrow rows in two launches, with no sort across the device. The first is a
// hash partition: it groups each tile's updates by their row's bucket. In the second, a block takes
// one bucket from every tile, in order, and sorts and folds those updates on chip.
#include "cuda_kernels/indexing/scatter_fold.cuh"
#include "cuda_kernels/primitives/bitonic_sort.cuh"
#include "cuda_kernels/primitives/line_group.cuh"

namespace winnow::indexing {
namespace {

constexpr int kBucketThreads = 512;
constexpr int kMaxBuckets = kBucketThreads - 1;
constexpr int kTile = kBucketThreads * kItemsPerThread;
constexpr int kBatchCapacity = 2 * kTile;

using Updates = PackedUpdates</*kItemBits=*/32>;

struct Partition {
  Dim items;
  Dim row_bytes;
  int64_t buckets;

  __device__ uint32_t tiles(Run run) const { return ceil_div(run.size(items), kTile); }

  // Where a tile's entries lie in `starts`: one for each bucket, and one for its end.
  __device__ int64_t first_start(uint32_t tile) const { return tile * (buckets + 1); }
};

// `words` has kTile places for each tile.
template <typename Index>
__global__ void __launch_bounds__(kBucketThreads)
    partition_tiles(Run run, RowLocator<Index> locator, Partition partition, SideCopy copy,
                    const void* data, const void* indices, void* output, uint64_t* words,
                    uint16_t* starts) {
  __shared__ uint64_t grouped[kTile];
  __shared__ uint32_t histogram[kBucketThreads];  // Then where each bucket starts.
  for (uint32_t tile = blockIdx.x; tile < partition.tiles(run); tile += gridDim.x) {
    histogram[threadIdx.x] = 0;
    __syncthreads();

    // Find each update's row, its bucket, and any place within that. Bad indices drop out.
    Index items[kItemsPerThread], rows[kItemsPerThread];
    uint32_t buckets[kItemsPerThread], ranks[kItemsPerThread];
#pragma unroll
    for (int i = 0; i < kItemsPerThread; ++i)
      items[i] = Index{tile} * kTile + i * kBucketThreads + threadIdx.x;
    locator.locate(run, indices, items, rows);
#pragma unroll
    for (int i = 0; i < kItemsPerThread; ++i) {
      buckets[i] = bucket_of(rows[i], partition.buckets);
      ranks[i] = rows[i] == kNowhere<Index> ? 0 : atomicAdd(&histogram[buckets[i]], 1);
    }
    __syncthreads();

    // Scan the histogram.
    const auto [start, count] = LineGroup{kBucketThreads}.scan(histogram[threadIdx.x]);
    histogram[threadIdx.x] = start;
    if (threadIdx.x <= partition.buckets) starts[partition.first_start(tile) + threadIdx.x] = start;
    __syncthreads();

    // Group the updates on chip, so that they leave in whole sectors.
#pragma unroll
    for (int i = 0; i < kItemsPerThread; ++i)
      if (rows[i] != kNowhere<Index>)
        grouped[histogram[buckets[i]] + ranks[i]] = Updates::pack(rows[i], items[i]);
    __syncthreads();
    for (uint32_t place = threadIdx.x; place < count; place += kBucketThreads)
      words[int64_t{tile} * kTile + place] = grouped[place];
  }
  copy.across_grid(run, data, output);
}

__global__ void __launch_bounds__(kBucketThreads)
    fold_buckets(Run run, Partition partition, FoldKind kind, const uint64_t* __restrict__ words,
                 const uint16_t* __restrict__ starts, const uint8_t* updates, uint8_t* output) {
  __shared__ uint64_t batch[kBatchCapacity];
  __shared__ uint32_t ends[kBucketThreads];     // Of each tile's segment, in the batch.
  __shared__ uint32_t origins[kBucketThreads];  // From a place in the batch to one in `words`.
  const uint64_t row_bytes = run.size(partition.row_bytes);
  const uint32_t tiles = partition.tiles(run);
  for (uint32_t first_tile = 0; first_tile < tiles;) {
    // A thread finds the bucket's segment of one tile. The batch takes as many as fit.
    const uint32_t tile = first_tile + threadIdx.x;
    const uint16_t* bounds = starts + partition.first_start(tile) + blockIdx.x;
    const uint32_t begin = tile < tiles ? bounds[0] : 0;
    const uint32_t length = tile < tiles ? bounds[1] - begin : 0;
    const uint32_t before = LineGroup{kBucketThreads}.scan(length).before;
    ends[threadIdx.x] = before + length;
    origins[threadIdx.x] = tile * kTile + begin - before;
    const int taken = __syncthreads_count(before + length <= kBatchCapacity);
    const uint32_t count = ends[taken - 1];
    first_tile += taken;

    // Load them, finding each place's segment by bisection.
#pragma unroll 4
    for (uint32_t place = threadIdx.x; place < count; place += kBucketThreads) {
      int segment = 0;
#pragma unroll
      for (int step = kBucketThreads / 2; step > 0; step /= 2)
        if (ends[segment + step - 1] <= place) segment += step;
      batch[place] = words[origins[segment] + place];
    }

    // Sort them by row and item, and fold each row's run.
    sort_in_block(batch, count);
    fold_runs(kind, Updates{batch, count},
              {updates, output, row_bytes, row_bytes, threadIdx.x, kBucketThreads});
    __syncthreads();
  }
}

}  // namespace

// Wide rows spend their time in the fold, which a sort shares out more evenly.
bool suits_buckets(const IndexPlan& plan, const Recorder& recorder) {
  return plan.row_elements.capacity() * dtype_size(plan.type) <= kVectorBytes &&
         bits_for(plan.data_rows.capacity()) <= 32 &&
         plan.items.capacity() <= recorder.tuning("scatter_max_bucketed_updates");
}

void scatter_by_buckets(const ScatterPlan& plan, const ScatterBuffers& buffers,
                        Recorder& recorder) {
  constexpr int64_t kItemsPerBucket = 1024;
  const RowLayout layout(plan.rows, {buffers.updates, buffers.output}, recorder);
  const int64_t items = plan.rows.items.capacity(), tiles = ceil_div(items, kTile);
  const int64_t most_buckets = std::min(recorder.device().multiprocessors, kMaxBuckets);
  const Partition partition{plan.rows.items, layout.row_bytes,
                            std::min(ceil_div(items, kItemsPerBucket), most_buckets)};
  const DeviceRef words = recorder.scratch(tiles * kTile * sizeof(uint64_t));
  const DeviceRef starts = recorder.scratch(tiles * (partition.buckets + 1) * sizeof(uint16_t));
  const SideCopy copy(plan.rows, buffers, recorder);
  const int64_t blocks =
      grid_for(std::max(items, copy.vectors()), kTile / kThreads, recorder).blocks;
  with_index(layout.narrow, [&]<typename Index>() {
    recorder.launch("scatter_partition", partition_tiles<Index>, {blocks, kBucketThreads},
                    recorder.run(), RowLocator<Index>(plan.rows, buffers.all_or_nothing), partition,
                    copy, buffers.data, buffers.indices, buffers.output, words, starts);
  });
  recorder.launch("scatter_buckets", fold_buckets, {partition.buckets, kBucketThreads},
                  recorder.run(), partition, fold_kind(plan, layout.unit_bytes), words, starts,
                  buffers.updates, buffers.output);
}

}  // namespace winnow::indexing
