// Scatters that sort their updates by row, and so can apply them in order.
#include "core/dispatch.h"
#include "cuda_kernels/indexing/segmented_reduce.cuh"
#include "cuda_kernels/primitives/bitonic_sort.cuh"
#include "cuda_kernels/primitives/radix_sort.h"

namespace winnow::indexing {
namespace {

constexpr int kOwnerThreads = 512;
constexpr int kOwnerRound = kOwnerThreads * kItemsPerThread;
constexpr int kOwnedCapacity = 2 * kOwnerRound;

// A block owns some rows, and of those a strip of bytes.
struct Ownership {
  Dim data_rows;
  Dim row_bytes;
  int64_t strip_bytes;
  uint32_t owners;          // The blocks of each strip.
  int32_t copy_unit_bytes;  // For the copy of the data.
  int32_t all_or_nothing;
  int32_t in_place;
};

using OwnedUpdates = PackedUpdates<kOwnedItemBits>;

template <typename Unit>
__device__ void copy_strip(const uint8_t* data, uint64_t first_row, uint64_t rows,
                           const RowStrip& share) {
  const uint64_t columns = share.strip_bytes / sizeof(Unit), pitch = share.row_bytes / sizeof(Unit);
  const Unit* from = reinterpret_cast<const Unit*>(data) + first_row * pitch;
  Unit* to = reinterpret_cast<Unit*>(share.output) + first_row * pitch;
  const auto copy = [&](uint64_t first, uint64_t units) {
    copy_units(from, to, first + threadIdx.x, first + units, kOwnerThreads);
  };
  if (columns == pitch) return copy(0, rows * pitch);
  for (uint64_t row = 0; row < rows; ++row) copy(row * pitch, columns);
}

// Each block reads every index, collects the updates to its own rows, sorts them and applies them,
// so blocks never meet. With data to copy it owns a range of rows, and otherwise a hashed set.
__global__ void __launch_bounds__(kOwnerThreads)
    reduce_owned_rows(Run run, RowLocator<uint64_t> locator, Ownership ownership, Combiner combiner,
                      const uint8_t* data, const void* indices, const uint8_t* __restrict__ updates,
                      uint8_t* output) {
  __shared__ uint64_t words[kOwnedCapacity];
  __shared__ uint32_t collected;  // Any thread takes a place in `words` by adding to it.
  const uint32_t owner = blockIdx.x % ownership.owners;
  const int64_t strip = blockIdx.x / ownership.owners * ownership.strip_bytes;
  const int64_t row_bytes = run.size(ownership.row_bytes);
  if (strip > 0 && strip >= row_bytes) return;
  const RowStrip share{
      updates + strip,     output + strip,
      uint64_t(row_bytes), uint64_t(::min(ownership.strip_bytes, row_bytes - strip)),
      threadIdx.x,         kOwnerThreads};

  // Copy this block's share of the data.
  const uint64_t all_rows = run.size(ownership.data_rows);
  const uint64_t range = ceil_div(all_rows, ownership.owners);
  const uint64_t first_row = ::min(owner * range, all_rows),
                 rows = ::min(range, all_rows - first_row);
  if (!ownership.in_place)
    with_unit(ownership.copy_unit_bytes,
              [&]<typename Unit>() { copy_strip<Unit>(data + strip, first_row, rows, share); });
  const auto collect = [&](uint64_t item, uint64_t row) {
    const bool owned = !ownership.in_place
                           ? row - first_row < rows
                           : row != kNoRow && bucket_of(row, ownership.owners) == owner;
    if (owned) words[atomicAdd(&collected, 1)] = OwnedUpdates::pack(row, item);
  };

  // An update of state checks every index before its first write.
  const uint64_t items = run.size(locator.items);
  if (ownership.all_or_nothing) {
    bool failed = threadIdx.x == 0 && run.has_failed();
    for_each_item<uint64_t>(run, locator, indices, 0, items, threadIdx.x, kOwnerThreads,
                            [&](uint64_t, uint64_t row) { failed |= row == kNoRow; });
    if (__syncthreads_or(failed)) return;
  }
  for (uint64_t first = 0; first < items;) {
    // Collect its updates until the next round might not fit.
    if (threadIdx.x == 0) collected = 0;
    uint32_t count = 0;
    for (; first < items && count + kOwnerRound <= kOwnedCapacity; first += kOwnerRound) {
      __syncthreads();
      for_each_item<uint64_t>(run, locator, indices, first, ::min(first + kOwnerRound, items),
                              threadIdx.x, kOwnerThreads, collect);
      __syncthreads();
      count = collected;
    }
    // Sort them by row and item, and apply each row's segment.
    sort_in_block(words, count);
    reduce_segments(combiner, OwnedUpdates{words, count}, share);
    __syncthreads();
  }
}

// The device-wide sort's result. A bad index has the key `bad_row`, which sorts last.
struct SortedUpdates {
  const uint64_t* rows;
  const uint32_t* items;
  uint64_t bad_row;
  uint32_t count;

  __device__ uint64_t row(uint32_t place) const {
    const uint64_t key = place < count ? __ldg(rows + place) : bad_row;
    return key == bad_row ? kNoRow : key;
  }
  __device__ uint32_t item(uint32_t place) const { return __ldg(items + place); }
};

// Writes the keys for the sort.
template <typename Index>
__global__ void __launch_bounds__(kThreads, kMinBlocks<uint4, Index>)
    list_rows(Run run, RowLocator<Index> locator, uint64_t bad_row, SideCopy copy, const void* data,
              const void* indices, void* output, uint64_t* rows) {
  for_each_item(run, locator, indices, [&](Index item, Index row) {
    rows[item] = row == kNowhere<Index> ? bad_row : row;
  });
  copy.across_grid(run, data, output);
}

constexpr int kReduceBlocksPerMultiprocessor = 2;

__global__ void __launch_bounds__(kThreads, kReduceBlocksPerMultiprocessor)
    reduce_sorted(Run run, Dim count, Dim row_bytes, uint64_t bad_row, Combiner combiner,
                  const uint64_t* rows, const uint32_t* items, const uint8_t* __restrict__ updates,
                  uint8_t* output) {
  const uint64_t bytes = run.size(row_bytes);
  reduce_segments(
      combiner, SortedUpdates{rows, items, bad_row, uint32_t(run.size(count))},
      {updates, output, bytes, bytes, thread_in_grid<uint32_t>(), threads_in_grid<uint32_t>()});
}

DType unsigned_type(int bytes) {
  if (bytes <= 2) return bytes == 1 ? DType::kUint8 : DType::kUint16;
  return bytes == 4 ? DType::kUint32 : DType::kUint64;
}

// Enough blocks that each has little to sort and to move, but no more than run at once.
Ownership share_out(const IndexPlan& plan, const ScatterBuffers& buffers,
                    const Recorder& recorder) {
  constexpr int64_t kItemsPerOwner = 128, kBytesPerBlock = 32 << 10, kMinStripBytes = 2 << 10;
  const RowLayout layout(plan, {buffers.data, buffers.output}, recorder);
  const int64_t row_bytes = layout.row_bytes.capacity(), items = plan.items.capacity();
  const int64_t rows = plan.data_rows.capacity();
  const int64_t moved_rows = buffers.in_place() ? items : std::max(items, rows);
  const int64_t blocks = std::clamp<int64_t>(
      std::max(ceil_div(items, kItemsPerOwner), ceil_div(moved_rows * row_bytes, kBytesPerBlock)),
      1, recorder.device().multiprocessors);
  // Strips share the work evenly wherever the updates fall, but a copy wants long ones.
  const int64_t least_strip = buffers.in_place() ? kMinStripBytes : kBytesPerBlock;
  const int64_t strips = std::clamp<int64_t>(row_bytes / least_strip, 1, blocks);
  return {.data_rows = plan.data_rows,
          .row_bytes = layout.row_bytes,
          .strip_bytes = round_up(std::max<int64_t>(ceil_div(row_bytes, strips), 1), kVectorBytes),
          .owners = static_cast<uint32_t>(blocks / strips),
          .copy_unit_bytes = layout.unit_bytes,
          .all_or_nothing = buffers.all_or_nothing,
          .in_place = buffers.in_place()};
}

}  // namespace

Combiner combiner_for(const ScatterPlan& plan, int widest) {
  using enum ScatterReduction;
  const DType type = plan.rows.type;
  Combiner combiner{plan.reduction, dtype_size(type), type};
  const bool has_vector_sum = is_one_of(Types<float, Half, BFloat16>{}, type);
  if (plan.reduction == kNone ||
      (plan.reduction == kAdd && has_vector_sum && widest == kVectorBytes))
    combiner.unit_bytes = widest;
  if (type == DType::kBool && plan.reduction == kAdd) combiner.reduction = kMax;
  if (type == DType::kBool || is_one_of(IntegerTypes{}, type))
    combiner.type = unsigned_type(dtype_size(type));
  combiner.flips_sign =
      is_one_of(SignedTypes{}, type) && (plan.reduction == kMin || plan.reduction == kMax);
  return combiner;
}

void scatter_by_owners(const ScatterPlan& plan, ScatterBuffers buffers, Recorder& recorder) {
  if (data_bytes(plan.rows).capacity() > recorder.tuning("scatter_max_owned_copy_bytes"))
    copy_data_first(plan.rows, buffers, recorder);
  const Ownership ownership = share_out(plan.rows, buffers, recorder);
  const int64_t strips =
      std::max<int64_t>(ceil_div(ownership.row_bytes.capacity(), ownership.strip_bytes), 1);
  const int widest = widest_unit(ownership.row_bytes, {buffers.updates, buffers.output});
  recorder.launch("scatter_owned", reduce_owned_rows, {strips * ownership.owners, kOwnerThreads},
                  recorder.run(), RowLocator<uint64_t>(plan.rows), ownership,
                  combiner_for(plan, widest), buffers.data, buffers.indices, buffers.updates,
                  buffers.output);
}

void scatter_by_sorting(const ScatterPlan& plan, const ScatterBuffers& buffers,
                        Recorder& recorder) {
  const RowLayout layout(plan.rows, {buffers.updates, buffers.output}, recorder);
  const int64_t items = plan.rows.items.capacity(), bad_row = plan.rows.data_rows.capacity();
  const DeviceRef rows = recorder.scratch(items * sizeof(uint64_t));
  const SideCopy copy(plan.rows, buffers, recorder);
  with_index(layout.narrow, [&]<typename Index>() {
    recorder.launch("scatter_list_rows", list_rows<Index>,
                    grid_for(std::max(items, copy.vectors()), kItemsPerThread, recorder),
                    recorder.run(), RowLocator<Index>(plan.rows, buffers.all_or_nothing), bad_row,
                    copy, buffers.data, buffers.indices, buffers.output, rows);
  });
  const SortPairs sorted = launch_radix_sort(
      {.count = plan.rows.items, .end_bit = bits_for(bad_row)}, {.keys = rows}, recorder);

  // The kernel judges what a long segment is by the work that each thread has, so all must be
  // resident.
  const Combiner combiner = combiner_for(plan, layout.unit_bytes);
  const int64_t units = items * (layout.row_bytes.capacity() / combiner.unit_bytes);
  const int64_t resident =
      int64_t{recorder.device().multiprocessors} * kReduceBlocksPerMultiprocessor;
  recorder.launch("scatter_segmented_reduce", reduce_sorted,
                  {std::min(ceil_div(units, kThreads), resident), kThreads}, recorder.run(),
                  plan.rows.items, layout.row_bytes, bad_row, combiner, sorted.keys, sorted.values,
                  buffers.updates, buffers.output);
}

}  // namespace winnow::indexing
