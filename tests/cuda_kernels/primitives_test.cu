// The shared pieces of kernels, but for the sorts. Each protocol between blocks runs several times
// on one piece of zeroed memory, and must race once its orders are dropped.
#include <gmock/gmock.h>

#include <numeric>

#include "cuda_kernels/primitives/append.cuh"
#include "cuda_kernels/primitives/arrival_counter.cuh"
#include "cuda_kernels/primitives/divisor.h"
#include "cuda_kernels/primitives/flag.cuh"
#include "cuda_kernels/primitives/funnel_shift.cuh"
#include "cuda_kernels/primitives/phase_barrier.cuh"
#include "cuda_kernels/primitives/scan_chain.cuh"
#include "cuda_kernels/primitives/spin_lock.cuh"
#include "cuda_kernels/primitives/ticket_counter.cuh"
#include "tests/cuda_kernels/device_array.h"
#include "tests/cuda_kernels/needs_ordering.h"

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

void check_arrival_counter() {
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

TEST(ArrivalCounter, ShowsTheLastBlockWhatAllWroteAndReturnsToZero) {
  WINNOW_REQUIRE_GPU();
  expect_needs_ordering("sum_in_last", check_arrival_counter);
  check_arrival_counter();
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

void check_flag() {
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

TEST(Flag, CarriesAValueAndWhatWasWrittenBeforeIt) {
  WINNOW_REQUIRE_GPU();
  expect_needs_ordering("relay", check_flag);
  check_flag();
}

constexpr uint32_t kPhases = 4, kPhaseBlocks = 3;

// Each thread writes 1 more than a thread of another block did in the phase before.
__global__ void count_phases(TicketCounter* tickets, PhaseBarrier* barrier, uint32_t last_phase,
                             uint32_t* counts) {
  constexpr uint32_t kPhaseThreads = kPhaseBlocks * kThreads;
  const uint32_t ticket = tickets->take(gridDim.x), phase = ticket / kPhaseBlocks;
  const PhaseBarrier::Turn turn = barrier->enter(phase);
  if (turn == PhaseBarrier::Turn::kCancelled) return;
  const uint32_t at = ticket * kThreads + threadIdx.x;
  counts[at] =
      1 + (phase == 0 ? 0 : counts[(phase - 1) * kPhaseThreads + (at + kThreads) % kPhaseThreads]);
  if (turn == PhaseBarrier::Turn::kOpenAsLast || !barrier->is_last_to_arrive(kPhaseBlocks)) return;
  if (last_phase == 0) return barrier->cancel();
  if (phase + 1 == last_phase) return barrier->open_as_last(last_phase);
  phase + 1 < kPhases ? barrier->open(phase + 1) : barrier->clear();
}

void check_phase_barrier() {
  const DeviceArray<TicketCounter> tickets(1);
  for (const uint32_t last_phase : {0, 2, 9}) {
    const DeviceArray<PhaseBarrier> barrier(1);
    std::vector<uint32_t> expected;
    for (uint32_t phase = 0; phase < kPhases; ++phase)
      expected.insert(expected.end(), kPhaseBlocks * kThreads, phase <= last_phase ? phase + 1 : 0);
    const DeviceArray<uint32_t> counts(expected.size());
    count_phases<<<kPhases * kPhaseBlocks, kThreads>>>(tickets.get(), barrier.get(), last_phase,
                                                       counts.get());
    EXPECT_EQ(counts.read(), expected) << last_phase;
    EXPECT_EQ(barrier.is_zero(), last_phase >= kPhases);
  }
}

TEST(PhaseBarrier, ShowsAPhaseWhatTheOneBeforeWroteUntilItIsCancelled) {
  WINNOW_REQUIRE_GPU();
  expect_needs_ordering("count_phases", check_phase_barrier);
  check_phase_barrier();
}

__global__ void count_under_lock(SpinLock* lock, uint32_t* count) {
  if (threadIdx.x % 20 != 0) return;
  lock->lock();
  *count += 1;
  lock->unlock();
}

void check_spin_lock() {
  const DeviceArray<SpinLock> lock(1);
  const DeviceArray<uint32_t> count(1);
  count_under_lock<<<9, kThreads>>>(lock.get(), count.get());
  EXPECT_THAT(count.read(), ElementsAre(9 * 4));
  EXPECT_TRUE(lock.is_zero());
}

TEST(SpinLock, LetsOneThreadInAtATimeAndReturnsToZero) {
  WINNOW_REQUIRE_GPU();
  expect_needs_ordering("count_under_lock", check_spin_lock);
  check_spin_lock();
}

// Thread `t` appends its number t % 3 times, but the first warp nothing.
__global__ void append_numbers(uint32_t* length, uint32_t* list) {
  const uint32_t thread = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t wanted = thread < kLanes ? 0 : thread % 3;
  const Places places = reserve_places(length, wanted);
  for (uint32_t i = 0; i < wanted; ++i) list[places.first + places.before + i] = thread;
}

TEST(Append, GivesEachPlaceOnce) {
  WINNOW_REQUIRE_GPU();
  std::vector<uint32_t> expected;
  for (uint32_t thread = kLanes; thread < 3 * kThreads; ++thread)
    expected.insert(expected.end(), thread % 3, thread);
  const DeviceArray<uint32_t> length(1), list(expected.size());
  append_numbers<<<3, kThreads>>>(length.get(), list.get());
  std::vector<uint32_t> found = list.read();
  std::sort(found.begin(), found.end());
  EXPECT_EQ(found, expected);
  EXPECT_THAT(length.read(), ElementsAre(expected.size()));
}

// Each member of line `l` brings l + 1. The results are [lines, threads].
__global__ void combine_lines(LineGroup group, uint32_t* before, uint32_t* sums) {
  const uint32_t own = group.index() + 1, at = group.index() * group.threads + group.rank();
  before[at] = group.scan(own).before;
  sums[at] = group.sum(own);
}

TEST(LineGroup, ScansAndSumsRowsAndColumns) {
  WINNOW_REQUIRE_GPU();
  constexpr int kBlock = 256;
  for (const LineGroup group : {LineGroup{1, 1}, {4, 1}, {128, 1}, {4, 4}, {8, 32}, {32, 2}}) {
    std::vector<uint32_t> expected_before, expected_sums;
    for (int at = 0; at < kBlock; ++at) {
      expected_before.push_back((at / group.threads + 1) * (at % group.threads));
      expected_sums.push_back((at / group.threads + 1) * group.threads);
    }
    const DeviceArray<uint32_t> before(kBlock), sums(kBlock);
    combine_lines<<<1, kBlock>>>(group, before.get(), sums.get());
    EXPECT_EQ(before.read(), expected_before) << group.threads << ", " << group.stride;
    EXPECT_EQ(sums.read(), expected_sums) << group.threads << ", " << group.stride;
  }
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

void check_tile_chain() {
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

TEST(TileChain, SumsTheEarlierTilesAndReturnsToZero) {
  WINNOW_REQUIRE_GPU();
  expect_needs_ordering("chain_tiles", check_tile_chain);
  check_tile_chain();
}

__global__ void shift_bytes(const uint4* from, uint4* to) {
  to[threadIdx.x] = funnel_shift(from[0], from[1], threadIdx.x);
}

TEST(FunnelShift, StartsAtEachByte) {
  WINNOW_REQUIRE_GPU();
  std::vector<uint8_t> bytes(2 * sizeof(uint4)), expected;
  std::iota(bytes.begin(), bytes.end(), 0);
  for (int shift = 0; shift < sizeof(uint4); ++shift)
    expected.insert(expected.end(), &bytes[shift], &bytes[shift + sizeof(uint4)]);
  const DeviceArray<uint8_t> from(bytes), to(expected.size());
  shift_bytes<<<1, sizeof(uint4)>>>(reinterpret_cast<uint4*>(from.get()),
                                    reinterpret_cast<uint4*>(to.get()));
  EXPECT_EQ(to.read(), expected);
}

TEST(Divisor, IsExactUpToTheLargestOffset) {
  constexpr uint32_t kLargest = (1u << 31) - 1;
  for (const uint32_t by : {1u, 2u, 3u, 7u, 641u, 65535u, 65537u, (1u << 30) + 1, kLargest}) {
    const Divisor<uint32_t> divisor(by);
    for (const uint32_t n :
         {0u, by - 1, by, kLargest / by * by - 1, kLargest / by * by, kLargest}) {
      EXPECT_EQ(divisor.quotient(n), n / by) << n << " / " << by;
      EXPECT_EQ(divisor.remainder(n), n % by) << n << " % " << by;
    }
  }
}

}  // namespace
}  // namespace winnow::test
