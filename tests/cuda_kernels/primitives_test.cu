// The shared pieces of kernels. Each protocol between blocks runs several times on one piece of
// zeroed memory.
#include <gmock/gmock.h>

#include <numeric>

#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/bitonic_sort.cuh"
#include "cuda_kernels/primitives/flag.cuh"
#include "cuda_kernels/primitives/scan_chain.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"
#include "tests/cuda_kernels/device_array.h"

namespace winnow::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::UnorderedElementsAreArray;

constexpr int kThreads = 64;
constexpr uint32_t kBlockCounts[] = {1, 2, 37, 5};

std::vector<uint32_t> first_numbers(uint32_t count) {
  std::vector<uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

__global__ void take_tickets(TicketCounter* tickets, uint32_t* taken) {
  const uint32_t ticket = tickets->take(gridDim.x);
  if (threadIdx.x == kThreads - 1) taken[blockIdx.x] = ticket;
}

TEST(TicketCounter, GivesEachNumberOnceAndReturnsToZero) {
  WINNOW_REQUIRE_GPU();
  const DeviceArray<TicketCounter> tickets(1);
  for (const uint32_t blocks : kBlockCounts) {
    const DeviceArray<uint32_t> taken(blocks);
    take_tickets<<<blocks, kThreads>>>(tickets.get(), taken.get());
    EXPECT_THAT(taken.read(), UnorderedElementsAreArray(first_numbers(blocks)));
    EXPECT_TRUE(tickets.is_zero());
  }
}

// Every thread leaves a 1. Each warp that is told it is last adds them all to `total`.
__global__ void sum_in_last(ArrivalCounter* arrivals, bool by_warp, uint32_t* ones,
                            uint32_t* total) {
  ones[blockIdx.x * kThreads + threadIdx.x] = 1;
  if (!(by_warp ? arrivals->warp_is_last(gridDim.x) : arrivals->block_is_last(gridDim.x))) return;
  for (uint32_t at = lane_id(); at < gridDim.x * kThreads; at += kLanes) atomicAdd(total, ones[at]);
}

TEST(ArrivalCounter, ShowsTheLastBlockWhatAllWroteAndReturnsToZero) {
  WINNOW_REQUIRE_GPU();
  const DeviceArray<ArrivalCounter> arrivals(1);
  for (const bool by_warp : {false, true}) {
    for (const uint32_t blocks : kBlockCounts) {
      const DeviceArray<uint32_t> ones(blocks * kThreads), total(1);
      sum_in_last<<<blocks, kThreads>>>(arrivals.get(), by_warp, ones.get(), total.get());
      const uint32_t last_warps = by_warp ? 1 : kThreads / kLanes;
      EXPECT_THAT(total.read(), ElementsAre(last_warps * blocks * kThreads));
      EXPECT_TRUE(arrivals.is_zero());
    }
  }
}

constexpr uint64_t kLargeValue = uint64_t{1} << 55;

// A baton passes from block to block: one flag's stage says whose turn it is.
__global__ void relay(TicketCounter* tickets, Flag* turn, uint32_t* baton, uint64_t* heard) {
  const uint32_t ticket = tickets->take(gridDim.x);
  if (threadIdx.x != 0) return;
  heard[ticket] = ticket == 0 ? kLargeValue : turn->acquire(ticket).value() - ticket;
  *baton = *baton * 3 + ticket;
  turn->release(kLargeValue + ticket + 1, ticket + 1);
}

TEST(Flag, CarriesAValueAndWhatWasWrittenBeforeIt) {
  WINNOW_REQUIRE_GPU();
  constexpr uint32_t kBlocks = 20;
  const DeviceArray<TicketCounter> tickets(1);
  const DeviceArray<Flag> turn(1);
  const DeviceArray<uint32_t> baton(1);
  const DeviceArray<uint64_t> heard(kBlocks);
  relay<<<kBlocks, kThreads>>>(tickets.get(), turn.get(), baton.get(), heard.get());
  uint32_t expected = 0;
  for (uint32_t ticket = 0; ticket < kBlocks; ++ticket) expected = expected * 3 + ticket;
  EXPECT_THAT(baton.read(), ElementsAre(expected));
  EXPECT_THAT(heard.read(), Each(kLargeValue));
}

// Each tile of line `l` has the total (l + 1) << 32 | 1.
__global__ void chain_tiles(LineGroup group, TicketCounter* tickets, TileSlot<uint64_t>* slots,
                            ArrivalCounter* departures, uint64_t* sums) {
  const uint32_t tile = tickets->take(gridDim.x);
  const TileChain<uint64_t> chain(group, slots);
  chain.publish(tile, uint64_t(group.index() + 1) << 32 | 1);
  const uint64_t sum = chain.sum_before(tile);
  if (group.rank() == 0) sums[tile * group.per_block() + group.index()] = sum;
  chain.leave(tile, gridDim.x, departures);
}

TEST(TileChain, SumsTheEarlierTilesAndReturnsToZero) {
  WINNOW_REQUIRE_GPU();
  constexpr uint32_t kMostTiles = 130;
  const DeviceArray<TicketCounter> tickets(1);
  const DeviceArray<ArrivalCounter> departures(chain_counters(kMostTiles));
  for (const LineGroup group : {LineGroup{64, 1}, LineGroup{8, 8}}) {
    const uint32_t lines = kThreads / group.threads;
    const DeviceArray<TileSlot<uint64_t>> slots(kMostTiles * lines);
    for (const uint32_t tiles : {1u, 31u, 32u, 64u, 65u, kMostTiles}) {
      const DeviceArray<uint64_t> sums(tiles * lines);
      chain_tiles<<<tiles, kThreads>>>(group, tickets.get(), slots.get(), departures.get(),
                                       sums.get());
      std::vector<uint64_t> expected;
      for (uint64_t at = 0; at < tiles * lines; ++at)
        expected.push_back(at / lines * ((at % lines + 1) << 32 | 1));
      EXPECT_EQ(sums.read(), expected) << tiles;
      EXPECT_TRUE(slots.is_zero() && departures.is_zero()) << tiles;
    }
  }
}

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
    for (uint64_t i = 0; i < count; ++i) expected.push_back(i * i % 251 * 0x9e3779b97f4a7c15);
    const DeviceArray<uint64_t> numbers(expected);
    sort_numbers<<<1, kThreads>>>(numbers.get(), count);
    std::sort(expected.begin(), expected.end());
    EXPECT_EQ(numbers.read(), expected) << count;
  }
}

}  // namespace
}  // namespace winnow::test
