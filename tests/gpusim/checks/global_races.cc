#include "tests/gpusim/checks/global_races.h"

#include <algorithm>

#include "tests/gpusim/device/block.h"
#include "tests/gpusim/report.h"

namespace gpusim {
namespace {

MemoryOrder dropped_order = kRelaxed;

bool has(MemoryOrder order, MemoryOrder half) { return (order & half & ~dropped_order) != 0; }

void join(VectorClock& clock, const VectorClock& other) {
  if (clock.size() < other.size()) clock.resize(other.size());
  for (size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

uint64_t agent_key(uint32_t block, uint32_t warp) { return uint64_t{block} << 32 | warp; }

}  // namespace

void BlockOrder::start(uint32_t index, unsigned warp_count) {
  *this = {.block = index};
  warps.resize(warp_count);
}

void BlockOrder::pass_barrier() {
  barrier_time = ++time;
  for (OfWarp& warp : warps) {
    join(acquired, warp.acquired);
    warp.acquired.clear();
  }
}

inline GlobalRaces::Word* GlobalRaces::find_word(uint64_t address, bool creates) {
  const uint64_t word = address / kWordBytes, number = word / kPageWords;
  if (number != last_page_number_ || (creates && last_page_ == nullptr)) {
    auto found = pages_.find(number);
    if (found == pages_.end() && creates) {
      found = pages_.emplace(number, std::make_unique<Page>()).first;
    }
    last_page_number_ = number;
    last_page_ = found == pages_.end() ? nullptr : found->second.get();
  }
  return last_page_ == nullptr ? nullptr : &(*last_page_)[word % kPageWords];
}

uint32_t GlobalRaces::current_moment(BlockOrder& order, unsigned warp) {
  uint32_t& moment = order.warps[warp].moment;
  if (moment == 0 || moments_[moment].time != order.time) {
    moment = moments_.size();
    moments_.push_back({order.block, warp, order.time});
  }
  return moment;
}

bool GlobalRaces::happened_before(const Moment& earlier, const BlockOrder& order,
                                  unsigned warp) const {
  for (const uint32_t who : {kWholeBlock, earlier.warp}) {
    const auto agent = agents_.find(agent_key(earlier.block, who));
    if (agent == agents_.end()) continue;
    for (const VectorClock* clock : {&order.acquired, &order.warps[warp].acquired}) {
      if (agent->second < clock->size() && earlier.time < (*clock)[agent->second]) return true;
    }
  }
  return false;
}

// All that the warp knows of, with its own accesses so far and its block's up to the last barrier.
VectorClock GlobalRaces::release(BlockOrder& order, unsigned warp) {
  VectorClock clock = order.acquired;
  join(clock, order.warps[warp].acquired);
  const auto advance = [&](uint32_t who, uint32_t time) {
    const uint32_t place =
        agents_.try_emplace(agent_key(order.block, who), agents_.size()).first->second;
    if (clock.size() <= place) clock.resize(place + 1);
    clock[place] = time;
  };
  advance(kWholeBlock, order.barrier_time);
  advance(warp, ++order.time);
  return clock;
}

void GlobalRaces::fence(Warp& warp, MemoryOrder memory_order) {
  BlockOrder::OfWarp& own = warp.block.order.warps[warp.index];
  if (has(memory_order, kAcquire)) join(own.acquired, own.observed);
  if (has(memory_order, kRelease)) own.fenced = release(warp.block.order, warp.index);
}

void GlobalRaces::synchronize(BlockOrder& order, unsigned warp, uint64_t address, Access access,
                              MemoryOrder memory_order) {
  BlockOrder::OfWarp& own = order.warps[warp];
  if (const auto carried = released_.find(address); carried != released_.end()) {
    // A store ends a release sequence, and a read-modify-write continues it.
    if (access == Access::kWrite) {
      released_.erase(carried);
    } else {
      join(has(memory_order, kAcquire) ? own.acquired : own.observed, carried->second);
    }
  }
  if (access == Access::kRead) return;
  if (has(memory_order, kRelease)) {
    join(released_[address], release(order, warp));
  } else if (!own.fenced.empty()) {
    join(released_[address], own.fenced);
  }
}

void GlobalRaces::access(Warp& warp, const Instruction& instruction, LaneMask lanes, uint64_t base,
                         const uint64_t* offsets, Access access, LaneMask changes) {
  BlockOrder& order = warp.block.order;
  const unsigned bytes = instruction.access_bytes;
  const unsigned word_count = (bytes + kWordBytes - 1) / kWordBytes;
  const unsigned byte_flags = (1u << std::min(bytes, kWordBytes)) - 1;
  const bool atomic = instruction.strong && !instruction.block_scope;
  const uint32_t moment = current_moment(order, warp.index);
  uint32_t known_ordered = moment;

  for_lanes(lanes, [&](unsigned lane) {
    const uint64_t address = base + offsets[lane];
    Word* word = find_word(address, !instruction.read_only);
    if (word == nullptr) return;
    const Visit visit{byte_flags << address % kWordBytes, atomic, moment};
    const auto check = [&](Visit earlier, const char* did) {
      if ((earlier.bytes & visit.bytes) == 0 || (earlier.atomic && atomic)) return;
      if (earlier.moment == known_ordered) return;
      const Moment& other = moments_[earlier.moment];
      if (other.block != order.block && !happened_before(other, order, warp.index)) {
        warp.fault(instruction, 1u << lane,
                   format("global memory race: %s at %#lx, which block %u %s with no release and "
                          "acquire between",
                          name_of(access), address, other.block, did));
      }
      known_ordered = earlier.moment;
    };
    for (const Word* end = word + word_count; word != end; ++word) {
      if (access == Access::kRead) {
        check(word->write, "wrote");
        if (moments_[word->read.moment].block != order.block) word->other_read = word->read;
        word->read = visit;
        continue;
      }
      // What follows an atomic read also follows the atomic write that it saw.
      const bool has_seen = word->write.atomic && word->read.atomic &&
                            moments_[word->read.moment].block == order.block;
      if ((changes >> lane & 1) != 0 && !has_seen) check(word->write, "wrote");
      check(word->read, "read");
      check(word->other_read, "read");
      const uint32_t same_moment_bytes = word->write.moment == moment ? word->write.bytes : 0;
      word->write = visit;
      word->write.bytes |= same_moment_bytes;
    }
  });
  if (!atomic) return;
  for_lanes(lanes, [&](unsigned lane) {
    synchronize(order, warp.index, base + offsets[lane], access, instruction.order);
  });
}

// See tests/gpusim/drop_order.h.
extern "C" [[gnu::visibility("default")]] void gpusimDropOrder(bool acquires, bool releases) {
  const std::lock_guard lock(simulator_mutex());
  dropped_order = MemoryOrder((acquires ? kAcquire : kRelaxed) | (releases ? kRelease : kRelaxed));
}

}  // namespace gpusim
