// A kernel, decoded: instructions over slots, each a row of 32 lanes. Registers, literals, symbols'
// addresses and special registers are all slots, so instructions need not tell them apart.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace gpusim {

constexpr unsigned kWarpSize = 32;
using LaneMask = uint32_t;
constexpr LaneMask kAllLanes = ~LaneMask{0};

template <typename Visit>
inline void for_lanes(LaneMask lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(static_cast<unsigned>(std::countr_zero(lanes)));
}

// One register across a warp. The halves lie apart so that 32-bit loops vectorise well.
// A predicate is 0 or 1.
struct alignas(64) Row {
  uint32_t low[kWarpSize];
  uint32_t high[kWarpSize];

  template <typename T>
  T get(unsigned lane) const {
    if constexpr (sizeof(T) == 8) {
      return std::bit_cast<T>(uint64_t{high[lane]} << 32 | low[lane]);
    } else if constexpr (sizeof(T) == 4) {
      return std::bit_cast<T>(low[lane]);
    } else {
      return static_cast<T>(low[lane]);
    }
  }

  template <typename T>
  void set(unsigned lane, T value) {
    if constexpr (sizeof(T) == 8) {
      low[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value));
      high[lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value) >> 32);
    } else if constexpr (sizeof(T) == 4) {
      low[lane] = std::bit_cast<uint32_t>(value);
    } else {
      low[lane] = static_cast<uint32_t>(value);
    }
  }

  void fill(uint64_t value) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) set(lane, value);
  }

  LaneMask true_lanes() const {
    LaneMask lanes = 0;
    for (unsigned lane = 0; lane < kWarpSize; ++lane) lanes |= (low[lane] & 1) << lane;
    return lanes;
  }
};

using Slot = uint32_t;
constexpr Slot kNoSlot = 0;  // Writes to it are discarded.

// Shared, local and parameter memory each have a window among the generic addresses. Only shared
// memory also has addresses of its own, which are offsets into its window.
constexpr uint64_t kWindowBytes = uint64_t{1} << 32;
constexpr uint64_t kSharedWindow = 0x1000'0000'0000;
constexpr uint64_t kLocalWindow = kSharedWindow + 2 * kWindowBytes;
constexpr uint64_t kParamWindow = kSharedWindow + 4 * kWindowBytes;

class Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, LaneMask);

// How an instruction's results depend on its sources, for following unwritten values.
enum class Flow : uint8_t {
  kAllSources,
  kSelect,     // On the source that the third picks.
  kAnd,        // Not on a source that the other's being zero makes irrelevant.
  kOr,         // Likewise for a true predicate.
  kControl,    // The first source steers execution.
  kByHandler,  // Memory accesses and collectives see to it themselves.
};

enum MemoryOrder : uint8_t { kRelaxed, kAcquire, kRelease, kAcquireRelease };

struct Instruction {
  Handler run = nullptr;
  Slot guard = kNoSlot;
  LaneMask guard_flip = 0;  // All ones for @!p.
  std::array<Slot, 4> results{};
  std::array<Slot, 5> sources{};
  uint32_t mode = 0;   // The handler's own constant: a branch target, a variant.
  int64_t offset = 0;  // Added to an address.
  Flow flow = Flow::kAllSources;
  uint8_t access_bytes = 0;  // Per lane, a whole vector.
  bool shared = false;       // The address is an offset into shared memory.
  bool strong = false;       // Atomic, volatile, or with a memory order.
  bool block_scope = false;  // It is strong only within its block.
  bool read_only = false;    // A load through the non-coherent cache.
  MemoryOrder order = kRelaxed;
  Handler complete = nullptr;  // A collective's second half, run once all its lanes have arrived.
  const char* source = nullptr;
};

struct Extent {
  uint32_t x = 1, y = 1, z = 1;
  uint64_t volume() const { return uint64_t{x} * y * z; }
};

// Gives a special register's value for a lane.
using SpecialRegister = uint64_t (*)(const Warp&, unsigned lane);

struct Parameter {
  uint64_t offset;
  uint64_t bytes;
};

struct Program {
  std::string name;  // Demangled.
  std::vector<Instruction> code;
  Slot slot_count = 1;
  std::vector<std::pair<Slot, uint64_t>> constants;
  std::vector<std::pair<Slot, SpecialRegister>> specials;
  std::vector<Parameter> parameters;
  uint64_t parameter_bytes = 0;
  uint64_t static_shared_bytes = 0;
  uint64_t dynamic_shared_offset = 0;
  uint64_t local_bytes = 0;
};

// Lets registers that live within one run of straight-line code share slots, which keeps a warp's
// registers in cache. `entries` are the instructions that a branch can reach.
void compact_slots(Program& program, const std::vector<uint32_t>& entries);

}  // namespace gpusim
