// Turns a kernel's statements into a Program. Calls are inlined.
//
// To add an opcode, write a function that takes the Decoder, consumes the modifiers it understands
// and emits one or more instructions, and list it at the end of its file in ops/. A modifier that
// is left over is reported as unsupported.
#pragma once

#include <initializer_list>
#include <map>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tests/gpusim/device/program.h"
#include "tests/gpusim/ptx/syntax.h"

namespace gpusim {

class Decoder;
class Module;
using ptx::Type;

// An opcode may have a rule for floating-point types, listed as "add.f", beside its general one.
using OpcodeTable = std::map<std::string, void (*)(Decoder&)>;
void add_bit_opcodes(OpcodeTable& table);
void add_collective_opcodes(OpcodeTable& table);
void add_compare_opcodes(OpcodeTable& table);
void add_control_opcodes(OpcodeTable& table);
void add_convert_opcodes(OpcodeTable& table);
void add_float_opcodes(OpcodeTable& table);
void add_integer_opcodes(OpcodeTable& table);
void add_memory_opcodes(OpcodeTable& table);

void emit_printf(Decoder& d, const std::vector<ptx::Operand>& arguments);

SpecialRegister find_special_register(std::string_view name);  // Null if there is none.

constexpr Type kU32{Type::kUnsigned, 32};
constexpr Type kU64{Type::kUnsigned, 64};
constexpr Type kPredicate{Type::kPredicate, 1};

class Decoder {
 public:
  Decoder(Module& module, const ptx::Function& kernel);
  Program finish() &&;

  // The current statement's modifiers. Each call consumes what it finds.
  bool accept(std::string_view modifier);
  int choose(std::initializer_list<std::string_view> modifiers);  // The index, or -1.
  int require(std::initializer_list<std::string_view> modifiers);
  void ignore(std::initializer_list<std::string_view> prefixes);
  Type type();

  // Its operands.
  std::string_view opcode() const { return statement_->name; }
  size_t operand_count() const { return statement_->operands.size(); }
  const ptx::Operand& operand(size_t index) const;
  Slot slot(const ptx::Operand& operand, Type type = kU64);
  Slot slot(size_t index, Type type = kU64) { return slot(operand(index), type); }
  std::vector<Slot> slots(size_t index, Type type = kU64);  // A list's items, or the one operand.
  // The offset of a kernel parameter that is addressed by name.
  std::optional<uint64_t> parameter_offset(const ptx::Operand& address);

  Slot temporary() { return program_.slot_count++; }
  Slot constant(uint64_t value);
  Slot carry() const { return carry_; }

  // Appends an instruction under the statement's guard. The reference lasts until the next one.
  Instruction& emit(Handler run, Slot result, std::initializer_list<Slot> sources,
                    uint32_t mode = 0);
  // Likewise, into a temporary.
  Slot compute(Handler run, std::initializer_list<Slot> sources, uint32_t mode = 0);
  // Likewise, with the first operand as result and all the others as sources.
  Instruction& emit_plain(Handler run, Type type, uint32_t mode = 0);
  void emit_move(Slot result, Slot source);

  // Makes the last instruction's mode the position of `label`.
  void aim_at(std::string_view label);
  const std::vector<ptx::Operand>& branch_targets(std::string_view label) const;
  bool in_call() const { return calls_.size() > 1; }
  static constexpr std::string_view kReturnLabel = "(return)";
  void inline_call(std::string_view name, const std::vector<ptx::Operand>& results,
                   const std::vector<ptx::Operand>& arguments);

  [[noreturn]] void unsupported(const std::string& what) const;

 private:
  struct Symbol {
    Slot slot = kNoSlot;
    std::optional<uint64_t> parameter_offset;
  };
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::vector<std::string_view> numbered;
    std::unordered_map<std::string_view, uint32_t> labels;
    std::vector<std::pair<uint32_t, std::string_view>> open_branches;
  };

  void decode_body(const ptx::Function& function, Scope parameters);
  void decode_instruction(const ptx::Statement& statement);
  void close_scope();
  Symbol declare(const ptx::Variable& variable);
  Symbol look_up(std::string_view name);
  Symbol define_at_module_level(std::string_view name);

  Module& module_;
  Program program_;
  std::vector<Scope> scopes_;  // The first holds the module's names.
  std::vector<std::string_view> calls_;
  std::vector<uint32_t> entries_;
  std::map<uint64_t, Slot> constants_;
  std::map<std::string_view, std::vector<ptx::Operand>> branch_tables_;
  Slot carry_ = temporary();
  Slot dynamic_shared_ = temporary();
  uint64_t dynamic_shared_alignment_ = 1;

  const ptx::Statement* statement_ = nullptr;
  std::vector<std::string_view> modifiers_;
};

}  // namespace gpusim
