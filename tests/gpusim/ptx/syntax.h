// PTX as written. Every string_view points into the module's text.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpusim::ptx {

// Thrown for PTX that is malformed or that gpusim does not model.
struct Unsupported {
  std::string what;
};

struct Type {
  enum Kind : uint8_t { kBits, kUnsigned, kSigned, kFloat, kBfloat, kPredicate };
  Kind kind = kBits;
  uint8_t bits = 0;
  bool paired = false;  // Two 16-bit values in one register.

  bool is_signed() const { return kind == kSigned; }
  bool is_float() const { return kind == kFloat || kind == kBfloat; }
  unsigned bytes() const { return bits / 8 * (paired ? 2 : 1); }
};

std::optional<Type> parse_type(std::string_view name);

// The bits of a literal when it is used as a `type`.
uint64_t parse_literal(std::string_view text, bool negated, Type type);

struct Operand {
  enum Kind : uint8_t { kName, kLiteral, kAddress, kList };  // Lists: {a, b}, (a, b) and a|b.
  Kind kind = kName;
  bool negated = false;  // By '!' or '-'.
  std::string_view text;
  int64_t offset = 0;  // In name+offset.
  std::vector<Operand> items;
};

struct Variable {
  std::string_view space;  // "reg", "param", "local", "shared", "global" or "const".
  std::string_view name;
  Type type;
  uint64_t bytes = 0;  // 0 for an array of unstated size.
  uint64_t alignment = 1;
  bool numbered = false;  // name<N> declares name0, name1 and so on.
  std::vector<Operand> initial;
};

struct Statement {
  enum Kind : uint8_t { kOpenScope, kCloseScope, kLabel, kDeclaration, kInstruction };
  Kind kind = kInstruction;
  const char* source = nullptr;
  std::string_view name;  // The opcode or the label.
  std::optional<Operand> guard;
  std::vector<std::string_view> modifiers;
  std::vector<Operand> operands;  // For a label, the list of its .branchtargets.
  std::vector<Variable> variables;
};

struct Function {
  std::string_view name;
  bool is_kernel = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  uint64_t max_threads = 0;       // From .maxntid; 0 if unstated.
  uint64_t required_threads = 0;  // From .reqntid; 0 if unstated.
  std::string_view body;          // Left unparsed until needed; empty for a prototype.
};

struct Module {
  int target = 0;  // 90 for sm_90.
  std::map<std::string_view, Function> functions;
  std::map<std::string_view, Variable> variables;
};

Module parse_module(std::string_view text);
std::vector<Statement> parse_body(std::string_view body);

}  // namespace gpusim::ptx
