#include "tests/gpusim/device/module.h"

#include <cxxabi.h>

#include <cctype>
#include <cstdlib>
#include <cstring>

namespace gpusim {

Module::~Module() {
  for (const auto& [name, allocation] : variables_) {
    memory().remove(*allocation, "unloading its module");
  }
}

const Allocation& Module::variable(std::string_view name) {
  if (const auto known = variables_.find(name); known != variables_.end()) return *known->second;
  const auto found = syntax_.variables.find(name);
  if (found == syntax_.variables.end()) throw ptx::Unsupported{"the name " + std::string(name)};
  const ptx::Variable& declared = found->second;

  const auto allocation = memory().create(Allocation::kVariable, declared.bytes);
  memory().insert(allocation);
  variables_[declared.name] = allocation;
  const unsigned width = declared.type.bytes();
  if (declared.initial.size() * width > declared.bytes) {
    throw ptx::Unsupported{"the initial value of " + std::string(name)};
  }
  std::byte* at = allocation->data;
  for (const ptx::Operand& item : declared.initial) {
    const uint64_t value = item.kind == ptx::Operand::kLiteral
                               ? ptx::parse_literal(item.text, item.negated, declared.type)
                               : variable(item.text).address + item.offset;
    std::memcpy(at, &value, width);
    at += width;
  }
  return *allocation;
}

std::string demangle(std::string_view name) {
  std::string result(name);
  if (!name.starts_with("_Z")) return result;
  if (char* plain = abi::__cxa_demangle(result.c_str(), nullptr, nullptr, nullptr)) {
    result = plain;
    std::free(plain);
  }
  return result;
}

std::string quote_statement(const char* source) {
  std::string text;
  for (; *source != ';' && *source != '\0'; ++source) {
    if (!std::isspace(*source)) {
      text += *source;
    } else if (!text.ends_with(' ')) {
      text += ' ';
    }
  }
  return text;
}

}  // namespace gpusim
