#include "tests/gpusim/checks/shared_races.h"

#include <algorithm>

#include "tests/gpusim/device/warp.h"
#include "tests/gpusim/report.h"

namespace gpusim {
namespace {

template <typename Times>
void take_later(Times& times, const Times& others) {
  for (size_t i = 0; i < times.size(); ++i) times[i] = std::max(times[i], others[i]);
}

}  // namespace

bool SharedRaces::ordered(Visit earlier, Visit later) const {
  const unsigned from = earlier.thread / kWarpSize;
  const WarpOrder& order = warps_[later.thread / kWarpSize];
  if (from == later.thread / kWarpSize) {
    const Time pair = order.lane_pairs[later.thread % kWarpSize][earlier.thread % kWarpSize];
    if (earlier.time < std::max(order.own_lanes, pair)) return true;
  } else if (earlier.time < order.other_warps[from]) {
    return true;
  }
  return earlier.time < warps_[from].released && earlier.time < order.acquired;
}

// These two give the earlier visit that the new one races with, or record it and give null.
inline const SharedRaces::Visit* SharedRaces::read(Word& word, Visit visit) const {
  if (conflict(word.write, visit)) return &word.write;
  // Prefer to keep a reader from another warp, which __syncwarp will not excuse.
  Visit& kept = word.reads[1];
  const Visit last = word.reads[0];
  if (last.thread != visit.thread &&
      (kept.time < block_ordered_ || last.thread / kWarpSize != visit.thread / kWarpSize)) {
    kept = last;
  }
  word.reads[0] = visit;
  return nullptr;
}

inline const SharedRaces::Visit* SharedRaces::write(Word& word, Visit visit, bool changes) const {
  for (const Visit& reader : word.reads) {
    if (conflict(reader, visit)) return &reader;
  }
  if (changes && conflict(word.write, visit)) return &word.write;
  if (word.write.thread == visit.thread && word.write.time == visit.time &&
      word.write.strong == visit.strong) {
    visit.bytes |= word.write.bytes;
  }
  word.write = visit;
  return nullptr;
}

void SharedRaces::access(const Warp& warp, const Instruction& instruction, LaneMask lanes,
                         const uint64_t* offsets, Access access, LaneMask changes) {
  const unsigned bytes = instruction.access_bytes;
  const unsigned word_count = (bytes + kWordBytes - 1) / kWordBytes;
  const unsigned byte_flags = (1u << std::min(bytes, kWordBytes)) - 1;
  for_lanes(lanes, [&](unsigned lane) {
    const Visit visit{now_, static_cast<uint16_t>(warp.thread(lane)),
                      static_cast<uint8_t>(byte_flags << offsets[lane] % kWordBytes),
                      instruction.strong};
    Word* word = &words_[offsets[lane] / kWordBytes];
    for (const Word* end = word + word_count; word != end; ++word) {
      const Visit* other =
          access == Access::kRead ? read(*word, visit) : write(*word, visit, changes >> lane & 1);
      if (other == nullptr) continue;
      warp.fault(instruction, 1u << lane,
                 format("shared memory race: %s at offset %lu, which thread %u %s with no "
                        "barrier between",
                        name_of(access), offsets[lane], other->thread,
                        other == &word->write ? "wrote" : "read"));
    }
  });
}

void SharedRaces::order_block() { block_ordered_ = ++now_; }

void SharedRaces::order_lanes(unsigned warp, LaneMask lanes) {
  WarpOrder& order = warps_[warp];
  ++now_;
  if (lanes == kAllLanes) {
    order.own_lanes = now_;
    return;
  }
  Times known{};
  for_lanes(lanes, [&](unsigned lane) {
    take_later(known, order.lane_pairs[lane]);
    known[lane] = now_;
  });
  for_lanes(lanes, [&](unsigned lane) { order.lane_pairs[lane] = known; });
}

void SharedRaces::arrive(unsigned warp) { warps_[warp].arrived = warps_[warp].own_lanes = ++now_; }

void SharedRaces::order_warps(uint32_t arrived, uint32_t waiting) {
  Times known{};
  for_lanes(arrived, [&](unsigned warp) {
    take_later(known, warps_[warp].other_warps);
    known[warp] = warps_[warp].arrived;
  });
  for_lanes(waiting, [&](unsigned warp) { warps_[warp].other_warps = known; });
}

}  // namespace gpusim
