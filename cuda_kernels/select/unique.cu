// A stable sort puts equal elements in runs, each headed by its first occurrence. Counting the
// heads in sorted order numbers the runs; counting them in input order numbers them as first seen.
#include "cuda_kernels/select/unique.h"

#include <algorithm>

#include "core/dispatch.h"
#include "core/order_key.h"
#include "cuda_kernels/lines/scan.h"
#include "cuda_kernels/primitives/partition_point.cuh"
#include "cuda_kernels/primitives/radix_sort.h"

namespace winnow {
namespace {

constexpr int kThreads = 256;
constexpr int kKeyBits = 64;

struct Problem {
  Dim size;
  Dim count;  // Of distinct elements.
  int parts;  // A complex number is two `Part`s, and any other element is one.
  bool sorted;
};

template <typename Visit>
__device__ void for_each_position(int64_t size, const Visit& visit) {
  for (int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x; at < size;
       at += int64_t{gridDim.x} * kThreads)
    visit(at);
}

template <typename Part>
__global__ void unique_keys(Problem problem, OrderKey<Part> order, const Part* x, uint64_t* keys,
                            Run run) {
  constexpr int kPartBits = OrderKey<Part>::kBits;
  const int parts = problem.parts;
  for_each_position(run.size(problem.size), [&](int64_t at) {
    uint64_t key = 0;
    for (int part = 0; part < parts; ++part)
      key |= uint64_t{order(x[at * parts + part])} << (kKeyBits - (part + 1) * kPartBits);
    keys[at] = key;
  });
}

// Marks the heads in sorted order and then, unless `sorted`, in input order.
__global__ void unique_heads(Problem problem, const uint64_t* keys, const uint32_t* positions,
                             uint32_t* heads, Run run) {
  const int64_t length = run.size(problem.size);
  for_each_position(length, [&](int64_t at) {
    const bool is_head = at == 0 || keys[at] != keys[at - 1];
    heads[at] = is_head;
    if (!problem.sorted) heads[length + positions[at]] = is_head;
  });
}

// The first place in [begin, end) with at least `heads` heads up to it, or else `end`.
__device__ int64_t run_start(const uint32_t* heads_so_far, int64_t begin, int64_t end,
                             uint32_t heads) {
  return begin +
         partition_point(end - begin, [&](uint32_t i) { return heads_so_far[begin + i] < heads; });
}

// The op's last three outputs are optional.
template <typename Part>
__global__ void unique_outputs(Problem problem, const Part* x, const uint32_t* positions,
                               const uint32_t* heads_so_far, Part* values, int64_t* first_positions,
                               int64_t* inverse, int64_t* counts, Run run) {
  const int64_t length = run.size(problem.size);
  const int parts = problem.parts;
  if (blockIdx.x == 0 && threadIdx.x == 0)
    run.set_count(problem.count, length == 0 ? 0 : heads_so_far[length - 1]);
  for_each_position(length, [&](int64_t at) {
    const uint32_t heads = heads_so_far[at];
    const bool is_head = at == 0 || heads_so_far[at - 1] != heads;
    if (!is_head && inverse == nullptr) return;

    // Number the run, by value or by its first position.
    int64_t number = heads - 1;
    if (!problem.sorted) {
      const int64_t head = is_head ? at : run_start(heads_so_far, 0, at, heads);
      number = heads_so_far[length + positions[head]] - 1;
    }
    const int64_t position = positions[at];
    if (inverse != nullptr) inverse[position] = number;

    // Its head writes the outputs that have an entry for each run.
    if (!is_head) return;
    for (int part = 0; part < parts; ++part)
      values[number * parts + part] = x[position * parts + part];
    if (first_positions != nullptr) first_positions[number] = position;
    if (counts != nullptr) counts[number] = run_start(heads_so_far, at, length, heads + 1) - at;
  });
}

template <typename Part>
void launch(const UniquePlan& plan, DType part_type, const UniqueRefs& refs, const Dim& count,
            Recorder& recorder) {
  constexpr int64_t kMaxBlocks = 1 << 13;
  const Dim& size = plan.slices.length;
  const int parts = dtype_size(plan.type) / sizeof(Part);
  const Problem problem{size, count, parts, plan.sorted};
  const Grid grid{std::min(ceil_div(size.capacity(), kThreads), kMaxBlocks), kThreads};

  const DeviceRef keys = recorder.scratch(size.capacity() * sizeof(uint64_t));
  recorder.launch("unique_keys", unique_keys<Part>, grid, problem, order_key<Part>(part_type),
                  refs.x, keys, recorder.run());
  const SortPairs pairs = launch_radix_sort(
      {.count = size, .begin_bit = kKeyBits - parts * OrderKey<Part>::kBits}, {keys}, recorder);

  const int64_t orders = plan.sorted ? 1 : 2;
  const DeviceRef heads = recorder.scratch(orders * size.capacity() * sizeof(uint32_t));
  const DeviceRef heads_so_far = recorder.scratch(orders * size.capacity() * sizeof(uint32_t));
  recorder.launch("unique_heads", unique_heads, grid, problem, pairs.keys, pairs.values, heads,
                  recorder.run());
  launch_cumsum({.type = DType::kUint32, .lines = {orders, size, 1}}, heads, heads_so_far,
                recorder);
  recorder.launch("unique_outputs", unique_outputs<Part>, grid, problem, refs.x, pairs.values,
                  heads_so_far, refs.values, refs.first_positions, refs.inverse, refs.counts,
                  recorder.run());
}

}  // namespace

bool fits_unique_kernels(const UniquePlan& plan) {
  return provably_equal(plan.slices.outer, 1) && provably_equal(plan.slices.inner, 1) &&
         dtype_size(plan.type) <= sizeof(uint64_t) &&
         plan.slices.length.capacity() <= kMaxRadixSortCount;
}

void launch_unique(const UniquePlan& plan, const UniqueRefs& refs, const Dim& count,
                   Recorder& recorder) {
  if (count.capacity() == 0) return;
  const DType part_type = plan.type == DType::kComplex64 ? DType::kFloat32 : plan.type;
  dispatch_storage(part_type, [&]<typename Part>() {
    if constexpr (std::is_integral_v<Part>) launch<Part>(plan, part_type, refs, count, recorder);
  });
}

}  // namespace winnow
