#include <algorithm>
#include <bit>
#include <cstdlib>

#include "tests/gpusim/ptx/lexer.h"
#include "tests/gpusim/ptx/syntax.h"

namespace gpusim::ptx {
namespace {

bool is_space(std::string_view directive) {
  return directive == ".reg" || directive == ".param" || directive == ".local" ||
         directive == ".shared" || directive == ".global" || directive == ".const";
}

int64_t parse_integer(Lexer& lexer) {
  const bool negated = lexer.accept("-");
  return parse_literal(lexer.take(), negated, {Type::kSigned, 64});
}

Operand parse_operand(Lexer& lexer);

Operand parse_list(Lexer& lexer, std::string_view close) {
  Operand list{.kind = Operand::kList};
  while (!lexer.accept(close)) {
    if (!list.items.empty()) lexer.expect(",");
    list.items.push_back(parse_operand(lexer));
  }
  return list;
}

Operand parse_operand(Lexer& lexer) {
  if (lexer.accept("{")) return parse_list(lexer, "}");
  if (lexer.accept("(")) return parse_list(lexer, ")");
  if (lexer.accept("[")) {
    Operand address{.kind = Operand::kAddress, .items = {parse_operand(lexer)}};
    std::swap(address.offset, address.items[0].offset);
    lexer.expect("]");
    return address;
  }
  if (lexer.accept("generic")) return parse_operand(lexer).items.at(0);
  Operand operand{.negated = lexer.accept("!") || lexer.accept("-")};
  operand.kind = lexer.at_number() ? Operand::kLiteral : Operand::kName;
  operand.text = lexer.take();
  if (lexer.accept("+") || lexer.peek() == "-") operand.offset = parse_integer(lexer);
  if (lexer.accept("|")) return {.kind = Operand::kList, .items = {operand, parse_operand(lexer)}};
  return operand;
}

// The part of a declaration before its names.
Variable parse_variable_kind(Lexer& lexer) {
  Variable variable{.space = lexer.take().substr(1)};
  bool describes_pointee = false;
  while (lexer.at_directive()) {
    const std::string_view directive = lexer.take();
    if (directive == ".align") {
      const int64_t alignment = parse_integer(lexer);
      if (!describes_pointee) variable.alignment = alignment;
    } else if (const std::optional<Type> type = parse_type(directive.substr(1))) {
      variable.type = *type;
    } else if (directive == ".ptr" || is_space(directive)) {
      describes_pointee = true;
    } else {
      throw Unsupported{"variables declared " + std::string(directive)};
    }
  }
  variable.bytes = variable.type.bytes();
  variable.alignment = std::max(variable.alignment, variable.bytes);
  return variable;
}

Variable parse_declarator(Lexer& lexer, Variable variable) {
  variable.name = lexer.take();
  if (lexer.accept("<")) {
    variable.numbered = true;
    lexer.take();
    lexer.expect(">");
  }
  while (lexer.accept("[")) {
    variable.bytes *= lexer.at_number() ? parse_integer(lexer) : 0;
    lexer.expect("]");
  }
  if (lexer.accept("=")) {
    const Operand value = parse_operand(lexer);
    variable.initial = value.kind == Operand::kList ? value.items : std::vector{value};
  }
  return variable;
}

std::vector<Variable> parse_declaration(Lexer& lexer) {
  const Variable kind = parse_variable_kind(lexer);
  std::vector<Variable> variables;
  do {
    variables.push_back(parse_declarator(lexer, kind));
  } while (lexer.accept(","));
  lexer.expect(";");
  return variables;
}

std::vector<Variable> parse_parameters(Lexer& lexer) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(")) return parameters;
  while (!lexer.accept(")")) {
    if (!parameters.empty()) lexer.expect(",");
    parameters.push_back(parse_declarator(lexer, parse_variable_kind(lexer)));
  }
  return parameters;
}

Function parse_function(Lexer& lexer) {
  Function function{.is_kernel = lexer.take() == ".entry"};
  function.results = parse_parameters(lexer);
  function.name = lexer.take();
  function.parameters = parse_parameters(lexer);
  while (lexer.at_directive()) {
    const std::string_view directive = lexer.take();
    uint64_t product = 1;
    for (; lexer.at_number(); lexer.accept(",")) product *= parse_integer(lexer);
    if (directive == ".maxntid") function.max_threads = product;
    if (directive == ".reqntid") function.required_threads = product;
  }
  if (!lexer.accept(";")) function.body = lexer.take_braces();
  return function;
}

void parse_instruction_or_label(Lexer& lexer, Statement& statement) {
  if (lexer.accept("@")) statement.guard = parse_operand(lexer);
  statement.name = lexer.take();
  if (lexer.accept(":")) {
    statement.kind = Statement::kLabel;
    if (lexer.accept(".branchtargets")) statement.operands = parse_list(lexer, ";").items;
    return;
  }
  while (lexer.at_directive()) statement.modifiers.push_back(lexer.take().substr(1));
  statement.operands = parse_list(lexer, ";").items;
}

}  // namespace

std::optional<Type> parse_type(std::string_view name) {
  if (name == "pred") return Type{Type::kPredicate, 1};
  const bool paired = name.ends_with("16x2");
  if (paired) name.remove_suffix(2);
  if (name == "bf16") return Type{Type::kBfloat, 16, paired};
  constexpr std::string_view kInitials = "busf";  // In the order of Type::Kind.
  const size_t kind = kInitials.find(name.substr(0, 1));
  if (name.empty() || kind == kInitials.npos) return std::nullopt;
  for (const uint8_t bits : {8, 16, 32, 64}) {
    if (name.substr(1) == std::to_string(bits)) return Type{Type::Kind(kind), bits, paired};
  }
  return std::nullopt;
}

uint64_t parse_literal(std::string_view text, bool negated, Type type) {
  const std::string digits(text);
  const char radix = digits.size() > 2 && digits[0] == '0' ? std::tolower(digits[1]) : '\0';
  const auto after_prefix = [&](int base) { return std::strtoull(&digits[2], nullptr, base); };
  double real = 0;
  if (radix == 'f') {
    if (type.bits != 64) return after_prefix(16) ^ (uint64_t{negated} << 31);
    real = std::bit_cast<float>(static_cast<uint32_t>(after_prefix(16)));
  } else if (radix == 'd') {
    real = std::bit_cast<double>(after_prefix(16));
  } else if (digits.find('.') != digits.npos) {
    real = std::strtod(digits.c_str(), nullptr);
  } else {
    const uint64_t value = radix == 'b' ? after_prefix(2) : std::strtoull(&digits[0], nullptr, 0);
    return negated ? -value : value;
  }
  if (negated) real = -real;
  return type.bits == 64 ? std::bit_cast<uint64_t>(real)
                         : std::bit_cast<uint32_t>(static_cast<float>(real));
}

Module parse_module(std::string_view text) {
  Module module;
  for (Lexer lexer(text); !lexer.done();) {
    const std::string_view token = lexer.peek();
    if (token == ".entry" || token == ".func") {
      Function function = parse_function(lexer);
      Function& known = module.functions[function.name];
      if (known.body.empty()) known = std::move(function);
    } else if (is_space(token)) {
      for (const Variable& variable : parse_declaration(lexer)) {
        module.variables[variable.name] = variable;
      }
    } else if (lexer.accept(".target")) {
      module.target = std::atoi(lexer.take().data() + std::string_view("sm_").size());
    } else if (token == "{") {
      lexer.take_braces();  // A debug section.
    } else {
      lexer.take();  // Linkage, versions and file names change nothing here.
    }
  }
  return module;
}

std::vector<Statement> parse_body(std::string_view body) {
  std::vector<Statement> statements;
  for (Lexer lexer(body); !lexer.done();) {
    if (lexer.accept(";")) continue;
    if (lexer.peek() == ".loc" || lexer.peek() == ".pragma") {
      lexer.skip_line();
      continue;
    }
    Statement& statement = statements.emplace_back();
    statement.source = lexer.peek().data();
    if (lexer.accept("{")) {
      statement.kind = Statement::kOpenScope;
    } else if (lexer.accept("}")) {
      statement.kind = Statement::kCloseScope;
    } else if (is_space(lexer.peek())) {
      statement.kind = Statement::kDeclaration;
      statement.variables = parse_declaration(lexer);
    } else {
      parse_instruction_or_label(lexer, statement);
    }
  }
  return statements;
}

}  // namespace gpusim::ptx
