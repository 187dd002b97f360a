#include "tests/gpusim/device/program.h"

namespace gpusim {
namespace {

struct Lifetime {
  bool seen = false;
  bool brief = false;  // Always written first, and used only until the next branch target.
  uint32_t stretch = 0;
  uint32_t last_use = 0;
};

// Visits what the instruction reads, then what it writes.
template <typename Visit>
void for_slots(Instruction& instruction, Visit visit) {
  visit(instruction.guard, false);
  for (Slot& slot : instruction.sources) visit(slot, false);
  for (Slot& slot : instruction.results) visit(slot, true);
}

std::vector<Lifetime> find_lifetimes(Program& program, const std::vector<uint32_t>& entries) {
  std::vector<bool> is_entry(program.code.size() + 1);
  for (const uint32_t pc : entries) is_entry[pc] = true;
  std::vector<Lifetime> lifetimes(program.slot_count);
  lifetimes[kNoSlot].seen = true;
  uint32_t stretch = 0;
  for (uint32_t pc = 0; pc < program.code.size(); ++pc) {
    stretch += is_entry[pc];
    const bool always_runs = program.code[pc].guard == kNoSlot;
    for_slots(program.code[pc], [&](Slot slot, bool written) {
      Lifetime& lifetime = lifetimes[slot];
      if (!lifetime.seen) lifetime = {true, written && always_runs, stretch};
      lifetime.brief &= lifetime.stretch == stretch;
      lifetime.last_use = pc;
    });
  }
  return lifetimes;
}

}  // namespace

void compact_slots(Program& program, const std::vector<uint32_t>& entries) {
  std::vector<Lifetime> lifetimes = find_lifetimes(program, entries);
  std::vector<Slot> renamed(program.slot_count, kNoSlot);
  std::vector<Slot> spare;
  program.slot_count = 1;
  for (uint32_t pc = 0; pc < program.code.size(); ++pc) {
    Instruction original = program.code[pc];
    for_slots(program.code[pc], [&](Slot& slot, bool) {
      if (slot != kNoSlot && renamed[slot] == kNoSlot) {
        const bool reuse = lifetimes[slot].brief && !spare.empty();
        renamed[slot] = reuse ? spare.back() : program.slot_count++;
        if (reuse) spare.pop_back();
      }
      slot = renamed[slot];
    });
    for_slots(original, [&](Slot slot, bool) {
      Lifetime& lifetime = lifetimes[slot];
      if (lifetime.last_use == pc && std::exchange(lifetime.brief, false)) {
        spare.push_back(renamed[slot]);
      }
    });
  }
  for (auto& constant : program.constants) constant.first = renamed[constant.first];
  for (auto& special : program.specials) special.first = renamed[special.first];
}

}  // namespace gpusim
