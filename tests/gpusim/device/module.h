#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/device/program.h"
#include "tests/gpusim/ptx/syntax.h"

namespace gpusim {

// One unit of PTX, with the device memory of its variables.
class Module {
 public:
  explicit Module(std::string_view text) : text_(text), syntax_(ptx::parse_module(text_)) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  const std::string& text() const { return text_; }
  const ptx::Module& syntax() const { return syntax_; }

  // A .global or .const variable, which is created on first use.
  const Allocation& variable(std::string_view name);

 private:
  std::string text_;
  ptx::Module syntax_;
  std::map<std::string_view, std::shared_ptr<Allocation>> variables_;
};

// Throws ptx::Unsupported.
Program decode(Module& module, const ptx::Function& kernel);

std::string demangle(std::string_view name);

// The statement that starts at `source`, on one line.
std::string quote_statement(const char* source);

}  // namespace gpusim
