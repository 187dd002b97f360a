// Chooses a scatter's algorithm, and holds the one for reductions whose order cannot matter.
#include "core/dispatch.h"
#include "cuda_kernels/indexing/scatter.h"
#include "cuda_kernels/indexing/scatter_regimes.cuh"
#include "cuda_kernels/primitives/radix_sort.h"

namespace winnow {
namespace indexing {
namespace {

// The types of CUDA's atomic functions.
using AtomicTypes = Types<int32_t, uint32_t, int64_t, uint64_t, float, double>;
template <typename T>
using AtomicBits = std::conditional_t<sizeof(T) == 4, unsigned, unsigned long long>;
template <typename T>
using AtomicInteger =
    std::conditional_t<std::is_signed_v<T>, std::make_signed_t<AtomicBits<T>>, AtomicBits<T>>;

template <typename T>
__device__ void reduce_integer(ScatterReduction reduction, T* target, T update) {
  auto* integer = reinterpret_cast<AtomicInteger<T>*>(target);
  if (reduction == ScatterReduction::kAdd)
    atomicAdd(reinterpret_cast<AtomicBits<T>*>(target), AtomicBits<T>(update));
  if (reduction == ScatterReduction::kMin) atomicMin(integer, AtomicInteger<T>(update));
  if (reduction == ScatterReduction::kMax) atomicMax(integer, AtomicInteger<T>(update));
}

// A compare-and-swap loop, from the bits that the target was `seen` to hold. An extreme only moves
// one way, so an update that a stale value beats is rightly dropped.
template <typename T>
__device__ void reduce_float(ScatterReduction reduction, T* target, AtomicBits<T> seen, T update) {
  for (;;) {
    const auto wanted = bits_as<AtomicBits<T>>(reduce_update(reduction, bits_as<T>(seen), update));
    if (wanted == seen) return;
    const AtomicBits<T> found = atomicCAS(reinterpret_cast<AtomicBits<T>*>(target), seen, wanted);
    if (found == seen) return;
    seen = found;
  }
}

template <typename T, typename Index>
__global__ void __launch_bounds__(kThreads, kMinBlocks<T, Index>)
    reduce_rows(Run run, RowWalk<Index> walk, ScatterReduction reduction, const void* indices,
                const T* __restrict__ updates, T* output) {
  constexpr int kUnits = kUnitsPerThread<T>;
  walk.template for_each_share<T>(run, indices, [&](const UnitShare<T, Index>& share) {
    // Load the updates together, and for floats their targets too.
    T values[kUnits];
    share.load_dense(updates, values);
    AtomicBits<T> seen[kUnits] = {};
#pragma unroll
    for (int i = 0; i < kUnits; ++i)
      if (!std::is_integral_v<T> && share.has_place(i))
        seen[i] = bits_as<AtomicBits<T>>(load_relaxed(output + share.offsets[i]));

    // Apply each.
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      if (!share.has_place(i)) continue;
      if constexpr (std::is_integral_v<T>) {
        reduce_integer(reduction, output + share.offsets[i], values[i]);
      } else {
        reduce_float(reduction, output + share.offsets[i], seen[i], values[i]);
      }
    }
  });
}

// Products and narrow types have no atomic of their own, and a hot row would starve a retry loop.
bool suits_atomics(const ScatterPlan& plan) {
  using enum ScatterReduction;
  const DType type = plan.rows.type;
  return is_one_of(AtomicTypes{}, type) && (plan.reduction == kMin || plan.reduction == kMax ||
                                            (plan.reduction == kAdd && !is_floating(type)));
}

void scatter_by_atomics(const ScatterPlan& plan, ScatterBuffers buffers, Recorder& recorder) {
  copy_data_first(plan.rows, buffers, recorder);
  dispatch(AtomicTypes{}, plan.rows.type, [&]<typename T>() {
    const RowLayout layout(plan.rows, sizeof(T), recorder);
    with_index(layout.narrow, [&]<typename Index>() {
      recorder.launch("scatter_atomic", reduce_rows<T, Index>,
                      grid_for(layout.work, kUnitsPerThread<T>, recorder), recorder.run(),
                      RowWalk<Index>(RowLocator<Index>(plan.rows, buffers.all_or_nothing), layout),
                      plan.reduction, buffers.indices, buffers.updates, buffers.output);
    });
  });
}

__global__ void __launch_bounds__(kThreads)
    check_all(Run run, RowLocator<uint64_t> locator, const void* indices) {
  locator.check_indices(run, indices);
}

void check_first(const IndexPlan& plan, const ScatterBuffers& buffers, Recorder& recorder) {
  recorder.launch("scatter_check", check_all, grid_for(plan.tuples.capacity(), 1, recorder),
                  recorder.run(), RowLocator<uint64_t>(plan), buffers.indices);
}

}  // namespace
}  // namespace indexing

bool fits_scatter_kernels(const ScatterPlan& plan) {
  return fits_index_kernels(plan.rows) && plan.rows.items.capacity() <= kMaxRadixSortCount;
}

void launch_scatter(const ScatterPlan& plan, const ScatterBuffers& buffers, Recorder& recorder) {
  using namespace indexing;
  const IndexPlan& rows = plan.rows;
  const int64_t items = rows.items.capacity();
  // With nothing to write, all that is left is to copy the data and check the indices.
  if (items == 0 || data_bytes(rows).capacity() == 0)
    return scatter_distinct(rows, buffers, recorder);

  const bool replaces = plan.reduction == ScatterReduction::kNone;
  const bool is_direct = replaces ? plan.distinct : suits_atomics(plan);
  const int64_t most_owned = recorder.tuning(
      replaces || is_direct ? "scatter_max_owned_updates" : "scatter_max_owned_ordered_updates");
  const bool is_few = items <= most_owned && bits_for(items) <= kOwnedItemBits &&
                      bits_for(rows.data_rows.capacity()) < 64 - kOwnedItemBits;

  // A direct scatter is the least work, but needs a launch of its own for a copy or a check.
  // Distinct rows need no check: the host has seen the indices, or there is only one update.
  const bool needs_check = buffers.all_or_nothing && !plan.distinct;
  if (is_few && !(is_direct && buffers.in_place() && !needs_check))
    return scatter_by_owners(plan, buffers, recorder);
  if (replaces && !is_direct && !suits_tiles(rows, buffers, recorder) && suits_claims(rows))
    return scatter_by_claims(rows, buffers, recorder);  // Its first launch writes no row.

  if (needs_check) check_first(rows, buffers, recorder);
  if (is_direct)
    return replaces ? scatter_distinct(rows, buffers, recorder)
                    : scatter_by_atomics(plan, buffers, recorder);
  if (replaces && suits_tiles(rows, buffers, recorder))
    return scatter_by_tiles(rows, buffers, recorder);
  if (suits_sums(plan, buffers, recorder)) return scatter_by_sums(rows, buffers, recorder);
  if (suits_buckets(rows, recorder)) return scatter_by_buckets(plan, buffers, recorder);
  scatter_by_sorting(plan, buffers, recorder);
}

}  // namespace winnow
