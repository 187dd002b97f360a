// The primitives that sort and search.
#include <gmock/gmock.h>

#include <numeric>

#include "cuda_kernels/primitives/bitonic_sort.cuh"
#include "cuda_kernels/primitives/merge_sort.cuh"
#include "cuda_kernels/primitives/partition_point.cuh"
#include "cuda_kernels/primitives/radix_sort.h"
#include "tests/cuda_kernels/direct_recorder.h"
#include "tests/cuda_kernels/needs_ordering.h"

namespace winnow::test {
namespace {

constexpr int kThreads = 64;
constexpr uint64_t kScrambler = 0x9e3779b97f4a7c15;

constexpr int kMostSorted = 700;

__global__ void sort_numbers(uint64_t* numbers, int count) {
  __shared__ uint64_t entries[kMostSorted];
  for (int i = threadIdx.x; i < count; i += kThreads) entries[i] = numbers[i];
  sort_in_block(entries, count);
  for (int i = threadIdx.x; i < count; i += kThreads) numbers[i] = entries[i];
}

TEST(BitonicSort, SortsAnyCountWithDuplicates) {
  WINNOW_REQUIRE_GPU();
  for (const int count : {1, 2, 31, 33, 64, 65, 128, 129, 512, kMostSorted}) {
    std::vector<uint64_t> expected;
    for (uint64_t i = 0; i < count; ++i) expected.push_back(i * i % 251 * kScrambler);
    const DeviceArray<uint64_t> numbers(expected);
    sort_numbers<<<1, kThreads>>>(numbers.get(), count);
    std::sort(expected.begin(), expected.end());
    EXPECT_EQ(numbers.read(), expected) << count;
  }
}

// Block `count` has a thread for each possible answer.
template <int kWays>
__global__ void search_numbers(uint32_t* found) {
  const uint32_t count = blockIdx.x;
  bool strays = false;
  const uint32_t point = partition_point<kWays>(count, [&](uint32_t i) {
    strays |= i >= count;
    return i < threadIdx.x;
  });
  found[count * kThreads + threadIdx.x] = strays ? ~0u : point;
}

TEST(PartitionPoint, FindsEveryPlaceAndLooksNowhereElse) {
  WINNOW_REQUIRE_GPU();
  std::vector<uint32_t> expected;
  for (int at = 0; at < kThreads * kThreads; ++at)
    expected.push_back(std::min(at / kThreads, at % kThreads));
  for (const auto kernel : {search_numbers<2>, search_numbers<4>}) {
    const DeviceArray<uint32_t> found(expected.size());
    kernel<<<kThreads, kThreads>>>(found.get());
    EXPECT_EQ(found.read(), expected);
  }
}

// The result is the length, and then the entries.
struct PlainRow {
  const uint64_t* input;
  uint32_t count;
  uint64_t* result;

  __device__ uint32_t places() const { return count; }
  __device__ int load(uint32_t first, uint32_t end, uint64_t* to) const {
    for (uint32_t at = first + threadIdx.x; at < end; at += blockDim.x) to[at - first] = input[at];
    return end - first;
  }
  __device__ void store(uint32_t rank, uint64_t entry) const { result[1 + rank] = entry; }
  __device__ void store_length(uint32_t length) const { result[0] = length; }
};

__global__ void merge_numbers(MergeSortPlan<uint64_t> plan, uint64_t* scratch, MergeSortSync* sync,
                              PlainRow row) {
  MergeSort<uint64_t>(plan, scratch, sync).run(row);
}

void check_merge_sort() {
  constexpr int kCapacity = 330;  // 11 runs, which take three merges.
  const DeviceArray<MergeSortSync> sync(1);
  for (const auto& [count, keep, factor] : {std::tuple<uint32_t, uint32_t, uint64_t>{0, 9, 1},
                                            {32, kCapacity, kScrambler},
                                            {33, kCapacity, kScrambler},
                                            {97, kCapacity, ~uint64_t{1}},
                                            {200, kCapacity, 1},
                                            {kCapacity, kCapacity, kScrambler},
                                            {kCapacity, 20, kScrambler}}) {
    const MergeSortPlan<uint64_t> plan(1, kCapacity, keep,
                                       {.run_length = 32, .ways = 3, .blocks = 3});
    std::vector<uint64_t> numbers;
    for (uint64_t i = 0; i < kCapacity; ++i) numbers.push_back(i * factor);
    const DeviceArray<uint64_t> input(numbers), result(1 + keep);
    const DeviceArray<uint64_t> scratch(ceil_div(plan.scratch_bytes(), sizeof(uint64_t)));
    merge_numbers<<<plan.grid().blocks, kThreads, plan.grid().shared_bytes>>>(
        plan, scratch.get(), sync.get(), {input.get(), count, result.get()});

    numbers.resize(count);
    std::sort(numbers.begin(), numbers.end());
    numbers.insert(numbers.begin(), std::min(count, keep));
    numbers.resize(1 + keep);
    EXPECT_EQ(result.read(), numbers) << count << ", keeping " << keep;
    EXPECT_TRUE(sync.is_zero());
  }
}

TEST(MergeSort, SortsRowsOfAnyOrderUpToTheirCapacityAndReturnsToZero) {
  WINNOW_REQUIRE_GPU();
  expect_needs_ordering("merge_numbers", check_merge_sort);
  check_merge_sort();
}

TEST(RadixSort, OrdersByTheGivenBitsAndKeepsTheOrderOfEquals) {
  WINNOW_REQUIRE_GPU();
  for (const uint32_t count : {1, 3072, 3073}) {
    std::vector<uint64_t> keys;
    for (uint64_t i = 0; i < count; ++i) keys.push_back(i * kScrambler);
    const DeviceArray<uint64_t> input(keys);
    DirectRecorder recorder({reinterpret_cast<uint8_t*>(input.get())});
    const SortPairs sorted = launch_radix_sort({.count = count, .begin_bit = 30, .end_bit = 40},
                                               {DeviceRef{0}}, recorder);

    std::vector<uint32_t> places(count);
    std::iota(places.begin(), places.end(), 0);
    std::stable_sort(places.begin(), places.end(), [&](uint32_t a, uint32_t b) {
      return (keys[a] >> 30) % 1024 < (keys[b] >> 30) % 1024;
    });
    EXPECT_EQ(recorder.read<uint32_t>(sorted.values, count), places) << count;
    EXPECT_EQ(recorder.read<uint64_t>(sorted.keys, count).back(), keys[places.back()]) << count;
  }
}

}  // namespace
}  // namespace winnow::test
