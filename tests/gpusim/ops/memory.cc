// Loads, stores, atomics and address conversions.
#include <cmath>
#include <cstring>

#include "tests/gpusim/checks/unwritten.h"
#include "tests/gpusim/device/block.h"
#include "tests/gpusim/device/decoder.h"
#include "tests/gpusim/device/warp_access.h"
#include "tests/gpusim/ops/float_steps.h"
#include "tests/gpusim/ops/lanewise.h"
#include "tests/gpusim/ops/small_float.h"

namespace gpusim {
namespace {

template <typename T>
T read(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

// Gives whether the memory changed.
template <typename T>
bool write(std::byte* at, T value) {
  const bool changes = read<T>(at) != value;
  std::memcpy(at, &value, sizeof value);
  return changes;
}

// A load extends its value, since the register may be wider than the type.
template <typename T>
void load(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const unsigned elements = instruction.access_bytes / sizeof(T);
  for_accesses(warp, instruction, lanes, Access::kRead, [&](WarpAccess& access) {
    for (unsigned i = 0; i < elements; ++i) {
      Row& row = warp[instruction.results[i]];
      for_lanes(access.lanes(), [&](unsigned lane) {
        row.set<uint64_t>(lane, read<T>(access.pointer(lane) + i * sizeof(T)));
      });
    }
    access.finish_load(elements);
  });
}

// A kernel parameter that is addressed by name is the same for all lanes.
template <typename T>
void load_parameter(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  Row value;
  value.fill(read<T>(&warp.block.grid.launch.parameters[instruction.offset]));
  assign(warp[instruction.results[0]], value, lanes, true);
}

template <typename T>
void store(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const unsigned elements = instruction.access_bytes / sizeof(T);
  for_accesses(warp, instruction, lanes, Access::kWrite, [&](WarpAccess& access) {
    LaneMask changed = 0;
    for (unsigned i = 0; i < elements; ++i) {
      const Row& row = warp[instruction.sources[1 + i]];
      for_lanes(access.lanes(), [&](unsigned lane) {
        changed |= LaneMask{write(access.pointer(lane) + i * sizeof(T), row.get<T>(lane))} << lane;
      });
    }
    access.finish_store(elements, changed);
  });
}

enum AtomicKind { kAdd, kMin, kMax, kAnd, kOr, kXor, kInc, kDec, kExchange, kCompareAndSwap };

// Each of these gives the new contents from the old and from the instruction's operands.
template <typename T>
struct IntegerUpdate {
  using Bits = std::make_unsigned_t<T>;
  static Bits apply(const Instruction& instruction, T old, T b, T c) {
    switch (instruction.mode) {
      case kAdd:
        return Bits(old) + Bits(b);
      case kMin:
        return std::min(old, b);
      case kMax:
        return std::max(old, b);
      case kAnd:
        return old & b;
      case kOr:
        return old | b;
      case kXor:
        return old ^ b;
      case kInc:
        return old >= b ? 0 : old + 1;
      case kDec:
        return old == 0 || old > b ? b : old - 1;
      case kExchange:
        return b;
      default:
        return old == b ? c : old;
    }
  }
};

struct FloatAdd {
  using Bits = uint32_t;
  static Bits apply(const Instruction& instruction, Bits old, Bits b, Bits) {
    // In global memory this one flushes subnormals.
    const auto flush = [&](float x) {
      return !instruction.shared && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.f, x) : x;
    };
    const float sum = flush(std::bit_cast<float>(old)) + flush(std::bit_cast<float>(b));
    return std::bit_cast<Bits>(canonical(flush(sum)));
  }
};

struct DoubleAdd {
  using Bits = uint64_t;
  static Bits apply(const Instruction&, Bits old, Bits b, Bits) {
    return std::bit_cast<Bits>(std::bit_cast<double>(old) + std::bit_cast<double>(b));
  }
};

template <typename Format, typename Word>
struct SmallFloatAdd {
  using Bits = Word;
  static Bits apply(const Instruction&, Bits old, Bits b, Bits) {
    Bits sums = 0;
    for (unsigned at = 0; at < kBitsOf<Bits>; at += 16) {
      sums |= Bits{Format::narrow(Format::widen(old >> at) + Format::widen(b >> at))} << at;
    }
    return sums;
  }
};

template <typename Update>
void atomic(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  using Bits = typename Update::Bits;
  const unsigned elements = instruction.access_bytes / sizeof(Bits);
  for_accesses(warp, instruction, lanes, Access::kAtomic, [&](WarpAccess& access) {
    LaneMask changed = 0;
    for (unsigned i = 0; i < elements; ++i) {
      for_lanes(access.lanes(), [&](unsigned lane) {
        std::byte* at = access.pointer(lane) + i * sizeof(Bits);
        const Bits old = read<Bits>(at);
        const Bits updated =
            Update::apply(instruction, old, warp[instruction.sources[1 + i]].get<Bits>(lane),
                          warp[instruction.sources[2]].get<Bits>(lane));
        changed |= LaneMask{write(at, updated)} << lane;
        warp[instruction.results[i]].set(lane, old);
      });
    }
    access.finish_atomic(elements, changed, instruction.mode == kExchange);
  });
}

Handler atomic_handler(Type type, int kind) {
  if (!type.is_float()) {
    return by_integer(type, []<typename T>(T) -> Handler { return atomic<IntegerUpdate<T>>; });
  }
  if (kind != kAdd) return nullptr;
  if (type.bits != 16) return type.bits == 32 ? atomic<FloatAdd> : atomic<DoubleAdd>;
  const auto make = [&]<typename Format>(Format) -> Handler {
    return type.paired ? atomic<SmallFloatAdd<Format, uint32_t>>
                       : atomic<SmallFloatAdd<Format, uint16_t>>;
  };
  return type.kind == Type::kBfloat ? make(Bfloat{}) : make(Half{});
}

template <typename Make>
Handler by_element(Type type, Make make) {
  if (type.bits == 8) return type.is_signed() ? make(int8_t{}) : make(uint8_t{});
  return by_integer({type.kind, static_cast<uint8_t>(type.bytes() * 8)}, make);
}

bool accept_shared(Decoder& d) { return d.choose({"shared", "shared::cta"}) >= 0; }

// The modifiers that all accesses share. Cache hints change nothing here.
struct Qualifiers {
  bool shared = false;
  bool strong = false;
  MemoryOrder order = kRelaxed;
};

Qualifiers parse_qualifiers(Decoder& d) {
  const auto order = MemoryOrder(1 + d.choose({"acquire", "release", "acq_rel"}));
  if ((order & kRelease) != 0) {
    const Handler release = [](Warp& warp, const Instruction&, LaneMask) {
      if (warp.block.races) warp.block.races->release(warp.index);
    };
    d.emit(release, kNoSlot, {});
  }
  const bool strong = order != kRelaxed || d.choose({"volatile", "relaxed", "cv"}) >= 0;
  return {accept_shared(d), strong, order};
}

void ignore_hints(Decoder& d) {
  d.ignore({"global", "local",   "param", "const", "weak", "cta", "gpu",
            "sys",    "cluster", "nc",    "ca",    "cg",   "cs",  "lu",
            "wb",     "wt",      "L1::",  "L2::",  "v2",   "v4",  "noftz"});
}

Instruction& emit_access(Decoder& d, Handler run, const ptx::Operand& address,
                         Qualifiers qualifiers, unsigned element_bytes,
                         const std::vector<Slot>& results, const std::vector<Slot>& values) {
  if (address.kind != ptx::Operand::kAddress || results.size() > 4 || values.size() > 4) {
    d.unsupported("this kind of operand");
  }
  const bool block_scope = d.choose({"cta", "cluster"}) >= 0, read_only = d.accept("nc");
  ignore_hints(d);
  Instruction& instruction = d.emit(run, kNoSlot, {d.slot(address.items[0])});
  std::copy(results.begin(), results.end(), instruction.results.begin());
  std::copy(values.begin(), values.end(), instruction.sources.begin() + 1);
  instruction.offset = address.offset;
  instruction.access_bytes = element_bytes * std::max(results.size(), values.size());
  instruction.shared = qualifiers.shared;
  instruction.strong = qualifiers.strong;
  instruction.block_scope = block_scope;
  instruction.read_only = read_only;
  instruction.order = qualifiers.order;
  instruction.flow = Flow::kByHandler;
  return instruction;
}

void decode_ld(Decoder& d) {
  const Type type = d.type();
  const std::vector<Slot> results = d.slots(0);
  if (const std::optional<uint64_t> offset = d.parameter_offset(d.operand(1))) {
    ignore_hints(d);
    const Handler run =
        by_element(type, []<typename T>(T) -> Handler { return load_parameter<T>; });
    for (size_t i = 0; i < results.size(); ++i) {
      d.emit(run, results[i], {}).offset = *offset + i * type.bytes();
    }
    return;
  }
  const Handler run = by_element(type, []<typename T>(T) -> Handler { return load<T>; });
  emit_access(d, run, d.operand(1), parse_qualifiers(d), type.bytes(), results, {});
}

void decode_st(Decoder& d) {
  const Type type = d.type();
  const Handler run =
      by_element(type, []<typename T>(T) -> Handler { return store<std::make_unsigned_t<T>>; });
  emit_access(d, run, d.operand(0), parse_qualifiers(d), type.bytes(), {}, d.slots(1, type));
}

void decode_atomic(Decoder& d) {
  const Type type = d.type();
  const int kind =
      d.require({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  const size_t address = d.opcode() == "atom" ? 1 : 0;
  Qualifiers qualifiers = parse_qualifiers(d);
  qualifiers.strong = true;
  const std::vector<Slot> results = address == 1 ? d.slots(0) : std::vector<Slot>{};
  const std::vector<Slot> values = d.slots(address + 1, type);
  const Slot replacement = kind == kCompareAndSwap ? d.slot(address + 2, type) : kNoSlot;
  Instruction& instruction = emit_access(d, atomic_handler(type, kind), d.operand(address),
                                         qualifiers, type.bytes(), results, values);
  instruction.mode = kind;
  if (kind == kCompareAndSwap) instruction.sources[2] = replacement;
}

// cp.async completes at once, as a load and a store, so its waits have nothing to do.
void decode_cp(Decoder& d) {
  d.require({"async"});
  if (d.choose({"commit_group", "wait_group", "wait_all"}) >= 0) return;
  const bool has_policy = d.accept("L2::cache_hint");
  const bool is_partial = d.operand_count() - has_policy > 3;
  const unsigned bytes = ptx::parse_literal(d.operand(2).text, false, kU32);
  std::vector<Slot> words(bytes / sizeof(uint32_t));
  for (Slot& word : words) word = d.temporary();
  const Handler load_prefix = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    for_lanes(lanes, [&](unsigned lane) {
      const uint32_t wanted = warp[instruction.sources[1]].low[lane];
      if (wanted >= instruction.access_bytes) return load<uint32_t>(warp, instruction, 1u << lane);
      const uint64_t from = warp[instruction.sources[0]].get<uint64_t>(lane) + instruction.offset;
      uint32_t padded[4] = {};
      if (wanted != 0) {
        const std::string& kernel = warp.block.grid.program.name;
        std::memcpy(padded, memory().access(kernel, from, wanted, Access::kRead, true), wanted);
        warp.block.grid.counters.global_read_bytes += wanted;
        warp.block.grid.counters.global_sectors += 1;
      }
      for (unsigned i = 0; i < 4; ++i) {
        warp[instruction.results[i]].low[lane] = padded[i];
        mark_unwritten(warp, instruction.results[i], 1u << lane, 0);
      }
    });
  };
  const bool whole = !is_partial || d.operand(3).text == d.operand(2).text;
  emit_access(d, whole ? load<uint32_t> : load_prefix, d.operand(1), {}, sizeof(uint32_t), words,
              {whole ? kNoSlot : d.slot(3)});
  emit_access(d, store<uint32_t>, d.operand(0), {accept_shared(d)}, sizeof(uint32_t), {}, words);
}

void decode_cvta(Decoder& d) {
  const bool from_generic = d.accept("to");
  const bool shared = accept_shared(d);
  ignore_hints(d);
  Handler run = copy_row;
  if (shared && from_generic) run = lanewise([](uint32_t a) -> uint64_t { return a; });
  if (shared && !from_generic) run = lanewise([](uint32_t a) { return kSharedWindow + a; });
  d.emit_plain(run, d.type());
}

void decode_isspacep(Decoder& d) {
  const Handler run = lanewise([](Mode space, uint64_t address) -> bool {
    const uint64_t window = address / kWindowBytes * kWindowBytes;
    const bool answers[] = {window == kSharedWindow, window == kLocalWindow, window == kParamWindow,
                            window < kSharedWindow || window > kParamWindow};
    return answers[space.value];
  });
  d.emit_plain(run, kU64, accept_shared(d) ? 0 : 1 + d.require({"local", "param", "global"}));
}

}  // namespace

void add_memory_opcodes(OpcodeTable& table) {
  table["ld"] = table["ldu"] = decode_ld;
  table["st"] = decode_st;
  table["atom"] = table["red"] = decode_atomic;
  table["cp"] = decode_cp;
  table["cvta"] = decode_cvta;
  table["isspacep"] = decode_isspacep;
  table["prefetch"] = table["prefetchu"] =
      table["createpolicy"] = [](Decoder& d) { d.ignore({""}); };
}

}  // namespace gpusim
