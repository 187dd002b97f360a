// Instructions at which threads meet: shuffles, votes, matches, reductions and barriers.
#include <algorithm>

#include "tests/gpusim/checks/unwritten.h"
#include "tests/gpusim/device/block.h"
#include "tests/gpusim/device/decoder.h"
#include "tests/gpusim/ops/lanewise.h"

namespace gpusim {
namespace {

// The member mask is the last operand. `complete` finds each lane's `value` in Warp::posted.
Instruction& emit_collective(Decoder& d, Handler complete, Slot value, uint32_t mode) {
  d.require({"sync"});
  const std::vector<Slot> results = d.operand_count() > 1 ? d.slots(0) : std::vector{kNoSlot};
  const Handler join = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    warp.join_collective(instruction, lanes);
  };
  Instruction& instruction = d.emit(join, results[0], {d.slot(d.operand_count() - 1), value}, mode);
  if (results.size() > 1) instruction.results[1] = results[1];
  instruction.complete = complete;
  instruction.flow = Flow::kByHandler;
  return instruction;
}

// Calls `visit(lanes, members)` for each set of lanes that named the same members.
template <typename Visit>
void for_groups(Warp& warp, const Instruction& instruction, LaneMask lanes, Visit visit) {
  while (lanes != 0) {
    const LaneMask members = warp.members[std::countr_zero(lanes)] & warp.live();
    visit(lanes & members, members);
    for (const Slot result : instruction.results) {
      mark_unwritten(warp, result, lanes & members,
                     warp.posted_unwritten & members ? kAllLanes : 0);
    }
    lanes &= ~members;
  }
}

void broadcast(Row& row, LaneMask lanes, uint32_t value) {
  uint32_t values[kWarpSize];
  std::fill_n(values, kWarpSize, value);
  blend(row.low, values, lanes);
}

enum Shuffle { kUp, kDown, kButterfly, kIndex };

template <Shuffle kKind>
void shuffle(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Row& operand = warp[instruction.sources[2]];
  const Row& control = warp[instruction.sources[3]];
  uint32_t origins[kWarpSize], in_range[kWarpSize], values[kWarpSize];
  for (int lane = 0; lane < int{kWarpSize}; ++lane) {
    const int b = operand.low[lane] & 31;
    const int segment = control.low[lane] >> 8 & 31;
    const int bound = (lane & segment) | (control.low[lane] & 31 & ~segment);
    const int from = kKind == kUp          ? lane - b
                     : kKind == kDown      ? lane + b
                     : kKind == kButterfly ? lane ^ b
                                           : (lane & segment) | (b & ~segment);
    in_range[lane] = kKind == kUp ? from >= bound : from <= bound;
    origins[lane] = in_range[lane] ? from : lane;
  }
  LaneMask unwritten = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    // A lane that takes no part has no value to give.
    const LaneMask absent = ~(warp.members[lane] & warp.live());
    values[lane] = absent >> origins[lane] & 1 ? 0xcdcdcdcd : warp.posted.low[origins[lane]];
    unwritten |= (warp.posted_unwritten >> origins[lane] & 1) << lane;
  }
  blend(warp[instruction.results[0]].low, values, lanes);
  blend(warp[instruction.results[1]].low, in_range, lanes);
  mark_unwritten(warp, instruction.results[0], lanes,
                 unwritten | unwritten_lanes(warp, instruction.sources[2]));
  mark_unwritten(warp, instruction.results[1], lanes, 0);
}

void decode_shfl(Decoder& d) {
  constexpr Handler kShuffles[] = {shuffle<kUp>, shuffle<kDown>, shuffle<kButterfly>,
                                   shuffle<kIndex>};
  const Handler complete = kShuffles[d.require({"up", "down", "bfly", "idx"})];
  const Slot operand = d.slot(2);
  const Slot control = d.slot(3);
  Instruction& instruction = emit_collective(d, complete, d.slot(1, d.type()), 0);
  instruction.sources[2] = operand;
  instruction.sources[3] = control;
}

void vote(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_groups(warp, instruction, lanes, [&](LaneMask group, LaneMask members) {
    const LaneMask yes = warp.posted.true_lanes() & members;
    const uint32_t answers[] = {yes, yes == members, yes != 0, yes == 0 || yes == members};
    broadcast(warp[instruction.results[0]], group, answers[instruction.mode]);
  });
}

void decode_vote(Decoder& d) {
  d.type();
  emit_collective(d, vote, d.slot(1, kPredicate), d.require({"ballot", "all", "any", "uni"}));
}

template <typename T>
void match(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const bool wants_all = instruction.mode != 0;
  for_groups(warp, instruction, lanes, [&](LaneMask group, LaneMask members) {
    while (group != 0) {
      const T value = warp.posted.get<T>(std::countr_zero(group));
      LaneMask same = 0;
      for (unsigned lane = 0; lane < kWarpSize; ++lane) {
        same |= LaneMask{warp.posted.get<T>(lane) == value} << lane;
      }
      same &= members;
      broadcast(warp[instruction.results[0]], group & same,
                wants_all && same != members ? 0 : same);
      if (wants_all) broadcast(warp[instruction.results[1]], group & same, same == members);
      group &= ~same;
    }
  });
}

void decode_match(Decoder& d) {
  const Type type = d.type();
  emit_collective(d, type.bits == 64 ? match<uint64_t> : match<uint32_t>, d.slot(1, type),
                  d.require({"any", "all"}));
}

template <typename T>
void reduce(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_groups(warp, instruction, lanes, [&](LaneMask group, LaneMask members) {
    T total = warp.posted.get<T>(std::countr_zero(members));
    for_lanes(members & (members - 1), [&](unsigned lane) {
      const T value = warp.posted.get<T>(lane);
      const T outcomes[] = {T(uint32_t(total) + value),
                            std::min(total, value),
                            std::max(total, value),
                            total & value,
                            total | value,
                            total ^ value};
      total = outcomes[instruction.mode];
    });
    broadcast(warp[instruction.results[0]], group, total);
  });
}

void decode_redux(Decoder& d) {
  const Type type = d.type();
  if (type.is_float()) d.unsupported("this type");
  emit_collective(d, type.is_signed() ? reduce<int32_t> : reduce<uint32_t>, d.slot(1),
                  d.require({"add", "min", "max", "and", "or", "xor"}));
}

void decode_activemask(Decoder& d) {
  const Handler run = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    broadcast(warp[instruction.results[0]], lanes, lanes);
  };
  d.emit_plain(run, d.type());
}

void sync_warp(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  if (!warp.block.races) return;
  for_groups(warp, instruction, lanes, [&](LaneMask, LaneMask members) {
    warp.block.races->order_lanes(warp.index, members == warp.live() ? kAllLanes : members);
  });
}

void join_barrier(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  if (const Slot vote = instruction.sources[2]; vote != kNoSlot) {
    require_written(warp, instruction, vote, lanes, "is voted on");
    Block::Barrier& barrier = warp.block.barrier(warp, instruction, lanes);
    barrier.votes += std::popcount(lanes);
    barrier.yes_votes += std::popcount(lanes & warp[vote].true_lanes());
  }
  warp.join_barrier(lanes);
}

template <int kReduction>
void read_votes(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Block::Barrier& barrier = warp.block.barrier(warp, instruction, lanes);
  const uint32_t yes = barrier.yes_votes;
  const uint32_t answers[] = {yes, yes == barrier.votes, yes != 0};
  broadcast(warp[instruction.results[0]], lanes, answers[kReduction]);
}

void decode_barrier(Decoder& d) {
  if (d.accept("warp")) {
    emit_collective(d, sync_warp, kNoSlot, 0);
    return;
  }
  d.ignore({"cta", "aligned"});
  enum { kSync, kArrive, kReduce };
  const int form = d.require({"sync", "arrive", "red"});
  // A reduction has its result before the barrier's number, and its vote last.
  const size_t number = form == kReduce ? 1 : 0;
  const bool has_count = d.operand_count() > 2 * number + 1;
  Instruction& instruction =
      d.emit(join_barrier, form == kReduce ? d.slot(0) : kNoSlot,
             {d.slot(number), has_count ? d.slot(number + 1) : d.constant(0),
              form == kReduce ? d.slot(d.operand_count() - 1, kPredicate) : kNoSlot},
             form == kArrive ? Block::kArriveOnly : 0);
  instruction.flow = Flow::kControl;
  if (form != kReduce) return;
  d.type();
  constexpr Handler kReductions[] = {read_votes<0>, read_votes<1>, read_votes<2>};
  instruction.complete = kReductions[d.require({"popc", "and", "or"})];
}

}  // namespace

void add_collective_opcodes(OpcodeTable& table) {
  table["shfl"] = decode_shfl;
  table["vote"] = decode_vote;
  table["match"] = decode_match;
  table["redux"] = decode_redux;
  table["activemask"] = decode_activemask;
  table["bar"] = table["barrier"] = decode_barrier;
}

}  // namespace gpusim
