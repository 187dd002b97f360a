#include "tests/gpusim/device/decoder.h"

#include <algorithm>
#include <cctype>

#include "tests/gpusim/device/module.h"
#include "tests/gpusim/ops/lanewise.h"
#include "tests/gpusim/report.h"

namespace gpusim {
namespace {

struct Opcodes : OpcodeTable {
  Opcodes() {
    for (const auto add :
         {add_bit_opcodes, add_collective_opcodes, add_compare_opcodes, add_control_opcodes,
          add_convert_opcodes, add_float_opcodes, add_integer_opcodes, add_memory_opcodes}) {
      add(*this);
    }
  }
};

bool names_float(std::string_view modifier) {
  const std::optional<Type> type = ptx::parse_type(modifier);
  return type && type->is_float();
}

uint64_t align_up(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

// Appends the variable to a space that holds `used` bytes, and gives its offset.
uint64_t place(const ptx::Variable& variable, uint64_t& used) {
  const uint64_t offset = align_up(used, variable.alignment);
  used = offset + variable.bytes;
  return offset;
}

// A clock moves on each time it is read, so that a delay loop ends. It says nothing about speed.
void read_clock(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  constexpr uint64_t kTicksPerRead = 10'000;
  static uint64_t now = 0;
  Row value;
  value.fill(now += kTicksPerRead);
  assign(warp[instruction.results[0]], value, lanes, true);
}

bool is_numbered(std::string_view name, std::string_view prefix) {
  return name.size() > prefix.size() && name.starts_with(prefix) &&
         name.find_first_not_of("0123456789", prefix.size()) == name.npos;
}

}  // namespace

Program decode(Module& module, const ptx::Function& kernel) {
  return Decoder(module, kernel).finish();
}

Decoder::Decoder(Module& module, const ptx::Function& kernel) : module_(module), scopes_(1) {
  program_.name = demangle(kernel.name);
  Scope parameters;
  for (const ptx::Variable& parameter : kernel.parameters) {
    const uint64_t offset = place(parameter, program_.parameter_bytes);
    program_.parameters.push_back({offset, parameter.bytes});
    parameters.symbols[parameter.name] = {constant(kParamWindow + offset), offset};
  }
  decode_body(kernel, std::move(parameters));
  decode_instruction({.source = "exit", .name = "exit"});
}

Program Decoder::finish() && {
  program_.dynamic_shared_offset =
      align_up(program_.static_shared_bytes, dynamic_shared_alignment_);
  program_.constants.emplace_back(dynamic_shared_, program_.dynamic_shared_offset);
  for (const auto& [value, slot] : constants_) program_.constants.emplace_back(slot, value);
  compact_slots(program_, entries_);
  return std::move(program_);
}

void Decoder::decode_body(const ptx::Function& function, Scope parameters) {
  calls_.push_back(function.name);
  scopes_.push_back(std::move(parameters));
  for (const ptx::Statement& statement : ptx::parse_body(function.body)) {
    switch (statement.kind) {
      case ptx::Statement::kOpenScope:
        scopes_.emplace_back();
        break;
      case ptx::Statement::kCloseScope:
        close_scope();
        break;
      case ptx::Statement::kLabel:
        scopes_.back().labels[statement.name] = program_.code.size();
        if (!statement.operands.empty()) branch_tables_[statement.name] = statement.operands;
        break;
      case ptx::Statement::kDeclaration:
        for (const ptx::Variable& variable : statement.variables) {
          if (variable.numbered) scopes_.back().numbered.push_back(variable.name);
          if (!variable.numbered) scopes_.back().symbols[variable.name] = declare(variable);
        }
        break;
      case ptx::Statement::kInstruction:
        decode_instruction(statement);
        break;
    }
  }
  scopes_.back().labels[kReturnLabel] = program_.code.size();
  close_scope();
  calls_.pop_back();
}

void Decoder::decode_instruction(const ptx::Statement& statement) {
  statement_ = &statement;
  modifiers_ = statement.modifiers;
  const Opcodes& opcodes = immortal<Opcodes>();
  const std::string name(statement.name);
  auto rule = opcodes.end();
  if (std::any_of(modifiers_.begin(), modifiers_.end(), names_float)) {
    rule = opcodes.find(name + ".f");
  }
  if (rule == opcodes.end()) rule = opcodes.find(name);
  if (rule == opcodes.end()) unsupported("the opcode " + name);
  rule->second(*this);
  if (!modifiers_.empty()) unsupported("the modifier ." + std::string(modifiers_[0]));
}

// Branches to labels that this scope lacks are left to the one around it.
void Decoder::close_scope() {
  const Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const auto& [pc, label] : scope.open_branches) {
    if (const auto found = scope.labels.find(label); found != scope.labels.end()) {
      program_.code[pc].mode = found->second;
      entries_.push_back(found->second);
    } else if (scopes_.size() > 1) {
      scopes_.back().open_branches.emplace_back(pc, label);
    } else {
      throw ptx::Unsupported{"a branch to the missing label " + std::string(label)};
    }
  }
}

Decoder::Symbol Decoder::declare(const ptx::Variable& variable) {
  if (variable.space == "reg") return {temporary()};
  if (variable.space == "local" || variable.space == "param") {
    return {constant(kLocalWindow + place(variable, program_.local_bytes))};
  }
  if (variable.space != "shared") return {constant(module_.variable(variable.name).address)};
  if (variable.bytes != 0) return {constant(place(variable, program_.static_shared_bytes))};
  dynamic_shared_alignment_ = std::max(dynamic_shared_alignment_, variable.alignment);
  return {dynamic_shared_};
}

Decoder::Symbol Decoder::look_up(std::string_view name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->symbols.find(name); found != scope->symbols.end()) {
      return found->second;
    }
    for (const std::string_view prefix : scope->numbered) {
      if (is_numbered(name, prefix)) return scope->symbols[name] = {temporary()};
    }
  }
  return scopes_.front().symbols[name] = define_at_module_level(name);
}

Decoder::Symbol Decoder::define_at_module_level(std::string_view name) {
  if (name == "_") return {kNoSlot};
  if (name == "WARP_SZ") return {constant(kWarpSize)};
  if (const SpecialRegister special = find_special_register(name)) {
    return {program_.specials.emplace_back(temporary(), special).first};
  }
  const auto variable = module_.syntax().variables.find(name);
  if (variable == module_.syntax().variables.end()) unsupported("the name " + std::string(name));
  return declare(variable->second);
}

bool Decoder::accept(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Decoder::choose(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view& modifier : modifiers) {
    if (accept(modifier)) return &modifier - modifiers.begin();
  }
  return -1;
}

int Decoder::require(std::initializer_list<std::string_view> modifiers) {
  const int choice = choose(modifiers);
  if (choice < 0) unsupported("this form");
  return choice;
}

void Decoder::ignore(std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    std::erase_if(modifiers_, [&](std::string_view name) { return name.starts_with(prefix); });
  }
}

Type Decoder::type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = ptx::parse_type(modifier)) {
      accept(modifier);
      return *type;
    }
  }
  unsupported("this type");
}

const ptx::Operand& Decoder::operand(size_t index) const {
  if (index >= operand_count()) unsupported("this number of operands");
  return statement_->operands[index];
}

Slot Decoder::slot(const ptx::Operand& operand, Type type) {
  if (operand.kind == ptx::Operand::kLiteral) {
    const uint64_t value = ptx::parse_literal(operand.text, operand.negated, type);
    return constant(type.kind == Type::kPredicate ? value != 0 : value + operand.offset);
  }
  if (operand.kind != ptx::Operand::kName) unsupported("this kind of operand");
  if (operand.text.starts_with("%clock") || operand.text == "%globaltimer") {
    return compute(read_clock, {});
  }
  const Slot named = look_up(operand.text).slot;
  if (operand.negated) return compute(lanewise([](uint32_t p) { return p ^ 1; }), {named});
  if (operand.offset == 0) return named;
  return compute(lanewise([](uint64_t a, uint64_t b) { return a + b; }),
                 {named, constant(operand.offset)});
}

std::vector<Slot> Decoder::slots(size_t index, Type type) {
  if (operand(index).kind != ptx::Operand::kList) return {slot(index, type)};
  std::vector<Slot> result;
  for (const ptx::Operand& item : operand(index).items) result.push_back(slot(item, type));
  return result;
}

std::optional<uint64_t> Decoder::parameter_offset(const ptx::Operand& address) {
  if (address.items.empty() || address.items[0].kind != ptx::Operand::kName) return std::nullopt;
  const std::optional<uint64_t> base = look_up(address.items[0].text).parameter_offset;
  return base ? std::optional(*base + address.offset) : std::nullopt;
}

Slot Decoder::constant(uint64_t value) {
  Slot& slot = constants_[value];
  if (slot == kNoSlot) slot = temporary();
  return slot;
}

Instruction& Decoder::emit(Handler run, Slot result, std::initializer_list<Slot> sources,
                           uint32_t mode) {
  if (run == nullptr) unsupported("this type");
  Instruction instruction{.run = run, .results = {result}, .mode = mode};
  instruction.source = statement_->source;
  std::copy(sources.begin(), sources.end(), instruction.sources.begin());
  if (const std::optional<ptx::Operand>& guard = statement_->guard) {
    instruction.guard = look_up(guard->text).slot;
    instruction.guard_flip = guard->negated ? kAllLanes : 0;
  }
  return program_.code.emplace_back(instruction);
}

Slot Decoder::compute(Handler run, std::initializer_list<Slot> sources, uint32_t mode) {
  return emit(run, temporary(), sources, mode).results[0];
}

Instruction& Decoder::emit_plain(Handler run, Type type, uint32_t mode) {
  const auto source = [&](size_t i) { return i < operand_count() ? slot(i, type) : kNoSlot; };
  return emit(run, slot(0), {source(1), source(2), source(3), source(4)}, mode);
}

void Decoder::emit_move(Slot result, Slot source) {
  // A temporary that was just computed may as well be computed in place.
  if (!program_.code.empty() && program_.code.back().source == statement_->source &&
      program_.code.back().results[0] == source) {
    program_.code.back().results[0] = result;
  } else {
    emit(copy_row, result, {source});
  }
}

void Decoder::aim_at(std::string_view label) {
  scopes_.back().open_branches.emplace_back(program_.code.size() - 1, label);
}

const std::vector<ptx::Operand>& Decoder::branch_targets(std::string_view label) const {
  const auto found = branch_tables_.find(label);
  if (found == branch_tables_.end()) unsupported("a branch table declared after its use");
  return found->second;
}

void Decoder::inline_call(std::string_view name, const std::vector<ptx::Operand>& results,
                          const std::vector<ptx::Operand>& arguments) {
  const auto found = module_.syntax().functions.find(name);
  if (found == module_.syntax().functions.end() || found->second.body.empty()) {
    unsupported("an indirect or external call");
  }
  if (std::count(calls_.begin(), calls_.end(), name) != 0) unsupported("recursion");
  if (statement_->guard) unsupported("a guarded call");
  const ptx::Function& callee = found->second;
  Scope parameters;
  const auto bind = [&](const auto& formals, const std::vector<ptx::Operand>& actuals) {
    if (formals.size() != actuals.size()) unsupported("this number of arguments");
    for (size_t i = 0; i < formals.size(); ++i) {
      parameters.symbols[formals[i].name] = {slot(actuals[i], formals[i].type)};
    }
  };
  bind(callee.results, results);
  bind(callee.parameters, arguments);
  const ptx::Statement* call = statement_;
  decode_body(callee, std::move(parameters));
  statement_ = call;
}

void Decoder::unsupported(const std::string& what) const {
  throw ptx::Unsupported{what + " in `" + quote_statement(statement_->source) + "`"};
}

}  // namespace gpusim
