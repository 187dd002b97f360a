// An ordered scatter of narrow rows in two launches, with no sort across the device. The first is a
// hash partition by row. In the second, a block sorts each batch of its bucket on chip, and applies
// it by a segmented reduce.
#include "cuda_kernels/indexing/scatter_partition.cuh"
#include "cuda_kernels/indexing/segmented_reduce.cuh"
#include "cuda_kernels/primitives/bitonic_sort.cuh"

namespace winnow::indexing {
namespace {

using Updates = PackedUpdates</*kItemBits=*/32>;

template <typename Index>
__global__ void __launch_bounds__(kBucketThreads, 1)
    partition_rows(Run run, RowLocator<Index> locator, Partition partition, SideCopy copy,
                   const void* data, const void* indices, void* output, uint64_t* words,
                   uint16_t* starts) {
  partition.write_tile<Index>(run, words, starts, [&](auto& items, auto& own, auto& buckets) {
    Index rows[kWordsPerThread];
    locate_for_tile(run, locator, indices, items, rows);
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i) {
      own[i] = Updates::pack(rows[i], items[i]);
      buckets[i] = rows[i] == kNowhere<Index> ? kNoBucket : bucket_of(rows[i], partition.buckets);
    }
  });
  copy.across_grid(run, data, output);
}

__global__ void __launch_bounds__(kBucketThreads)
    reduce_buckets(Run run, Partition partition, Dim row_bytes, Combiner combiner,
                   const uint64_t* words, const uint16_t* starts,
                   const uint8_t* __restrict__ updates, uint8_t* output) {
  __shared__ uint64_t sorted[kTileWords];
  const uint64_t bytes = run.size(row_bytes);
  partition.for_each_batch(run, words, starts, [&](const TileWords& batch, uint32_t count) {
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i) sorted[place_in_tile(i)] = batch[i];

    // Sort by row and item.
    sort_in_block(sorted, count);

    // Apply each row's updates.
    reduce_segments(combiner, Updates{sorted, count},
                    {updates, output, bytes, bytes, threadIdx.x, kBucketThreads});
    __syncthreads();
  });
}

}  // namespace

// Wide rows spend their time in the segmented reduce, which a sort shares out more evenly.
bool suits_buckets(const IndexPlan& plan, const Recorder& recorder) {
  return plan.row_elements.capacity() * dtype_size(plan.type) <= kVectorBytes &&
         bits_for(plan.data_rows.capacity()) <= 32 &&
         plan.items.capacity() <= recorder.tuning("scatter_max_bucketed_updates");
}

void scatter_by_buckets(const ScatterPlan& plan, const ScatterBuffers& buffers,
                        Recorder& recorder) {
  const RowLayout layout(plan.rows, {buffers.updates, buffers.output}, recorder);
  const int64_t items = plan.rows.items.capacity();
  const Partition partition{plan.rows.items, Partition::usual_buckets(items, recorder)};
  const DeviceRef words = recorder.scratch(partition.words_bytes());
  const DeviceRef starts = recorder.scratch(partition.starts_bytes());
  const SideCopy copy(plan.rows, buffers, recorder);
  const int64_t blocks = std::max(partition.most_tiles(),
                                  grid_for(copy.vectors(), kTileWords / kThreads, recorder).blocks);
  with_index(layout.narrow, [&]<typename Index>() {
    recorder.launch("scatter_partition", partition_rows<Index>,
                    {blocks, kBucketThreads, kPartitionSharedBytes}, recorder.run(),
                    RowLocator<Index>(plan.rows, buffers.all_or_nothing), partition, copy,
                    buffers.data, buffers.indices, buffers.output, words, starts);
  });
  recorder.launch("scatter_buckets", reduce_buckets, {partition.buckets, kBucketThreads},
                  recorder.run(), partition, layout.row_bytes,
                  combiner_for(plan, layout.unit_bytes), words, starts, buffers.updates,
                  buffers.output);
}

}  // namespace winnow::indexing
