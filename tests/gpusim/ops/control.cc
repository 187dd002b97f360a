// Branches, calls, exits and fences.
#include "tests/gpusim/device/block.h"
#include "tests/gpusim/device/decoder.h"
#include "tests/gpusim/ops/lanewise.h"

namespace gpusim {
namespace {

void emit_control(Decoder& d, Handler run, Slot steering = kNoSlot, int64_t offset = 0) {
  d.accept("uni");
  Instruction& instruction = d.emit(run, kNoSlot, {steering});
  instruction.flow = Flow::kControl;
  instruction.offset = offset;
}

void branch(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  warp.branch(lanes, instruction.mode);
}

void branch_if_index_matches(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  LaneMask taken = 0;
  for_lanes(lanes, [&](unsigned lane) {
    taken |= LaneMask{warp[instruction.sources[0]].low[lane] == instruction.offset} << lane;
  });
  if (taken != 0) warp.branch(taken, instruction.mode);
}

void trap(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  warp.fault(instruction, lanes, "trap: a failed assertion or unreachable code");
}

void decode_bra(Decoder& d) {
  emit_control(d, branch);
  d.aim_at(d.operand(0).text);
}

void decode_brx(Decoder& d) {
  d.require({"idx"});
  int64_t index = 0;
  for (const ptx::Operand& target : d.branch_targets(d.operand(1).text)) {
    emit_control(d, branch_if_index_matches, d.slot(0), index++);
    d.aim_at(target.text);
  }
  emit_control(d, trap);
}

void decode_exit(Decoder& d) {
  emit_control(d, [](Warp& warp, const Instruction&, LaneMask lanes) { warp.exit(lanes); });
}

void decode_ret(Decoder& d) {
  if (!d.in_call()) return decode_exit(d);
  emit_control(d, branch);
  d.aim_at(Decoder::kReturnLabel);
}

// call (results), name, (arguments), where either list may be missing.
void decode_call(Decoder& d) {
  d.accept("uni");
  const size_t name = d.operand(0).kind == ptx::Operand::kList ? 1 : 0;
  if (d.operand(name).text == "__assertfail") return emit_control(d, trap);
  if (d.operand(name).text == "vprintf") return emit_printf(d, d.operand(name + 1).items);
  const std::vector<ptx::Operand> none;
  d.inline_call(d.operand(name).text, name == 1 ? d.operand(0).items : none,
                name + 1 < d.operand_count() ? d.operand(name + 1).items : none);
}

// Memory is sequentially consistent here, so a fence matters only to the race checkers.
void decode_fence(Decoder& d) {
  MemoryOrder order = d.accept("acquire")   ? kAcquire
                      : d.accept("release") ? kRelease
                                            : kAcquireRelease;
  if (d.choose({"cta", "cluster"}) >= 0) order = kRelaxed;
  d.ignore({"sc", "acq_rel", "gl", "gpu", "sys"});
  const Handler run = [](Warp& warp, const Instruction& instruction, LaneMask) {
    if (warp.block.races) warp.block.races->release(warp.index);
    if (warp.block.grid.races) warp.block.grid.races->fence(warp, instruction.order);
  };
  d.emit(run, kNoSlot, {}).order = order;
}

void decode_nanosleep(Decoder& d) {
  d.type();
  emit_control(d, [](Warp& warp, const Instruction&, LaneMask) { warp.note_poll(); });
}

}  // namespace

void add_control_opcodes(OpcodeTable& table) {
  table["bra"] = decode_bra;
  table["brx"] = decode_brx;
  table["exit"] = decode_exit;
  table["ret"] = decode_ret;
  table["call"] = decode_call;
  table["trap"] = table["brkpt"] = [](Decoder& d) { emit_control(d, trap); };
  table["fence"] = table["membar"] = decode_fence;
  table["nanosleep"] = decode_nanosleep;
  // Launches never overlap, so a dependent launch has nothing to wait for.
  table["griddepcontrol"] = [](Decoder& d) { d.require({"wait", "launch_dependents"}); };
}

}  // namespace gpusim
