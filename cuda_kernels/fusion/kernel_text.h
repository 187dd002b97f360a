// A generated kernel's source and arguments, built side by side. Every size and address is an
// argument and every name is numbered, so the source follows from the structure alone.
#pragma once

#include <fmt/format.h>

#include <map>
#include <string>
#include <vector>

#include "cuda_kernels/launch.h"

namespace winnow {

// Source text that has no side effect.
using Expression = std::string;

// The unsigned integer type of that size, in which generated code carries any element.
std::string word_type(int bytes);

// The C++ type of a number or bool.
std::string type_name(DType type);

class KernelText {
 public:
  static constexpr const char* kEntryName = "winnow_fused";

  explicit KernelText(DeviceRef run_state);

  // Each of these adds a parameter, unless `key` has one already.
  Expression parameter(const std::string& key, const std::string& type, const void* value,
                       std::size_t bytes);
  Expression pointer(const DeviceRef& ref, int element_bytes, bool writes);

  // As a signed 64-bit number, and as an offset, which wraps at 32 bits.
  Expression integer(const std::string& key, const Dim& value);
  Expression offset(const std::string& key, const Dim& value);

  struct Split {
    Expression quotient;
    Expression remainder;
  };
  Split divide(const Expression& number, const std::string& key, const Dim& by);

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    body_ += fmt::vformat(format.get(), fmt::make_format_args(args...)) + "\n";
  }

  // Names a value. Within a scope, the same text gets the same name.
  Expression let(const std::string& type, const Expression& value);

  // A variable that starts at zero.
  Expression variable(const std::string& type);

  // Remembers a name for the rest of the scope.
  const Expression* recall(const std::string& key) const;
  void remember(const std::string& key, const Expression& name);

  // Writes `head {`, and later `}` followed by `tail`.
  void open(const std::string& head);
  void close(const char* tail = "");

  std::string source(int block_threads) const;
  Launch& launch() { return launch_; }

 private:
  Expression declare(const std::string& key, const std::string& type);
  Expression fresh(char prefix) { return fmt::format("{}{}", prefix, names_++); }

  Launch launch_;
  std::vector<std::string> declarations_;
  std::map<std::string, Expression> parameters_;
  std::vector<std::map<std::string, Expression>> scopes_{1};
  std::string sizes_;  // Evaluates each device-side size once, on entry.
  std::string body_;
  int names_ = 0;
};

}  // namespace winnow
