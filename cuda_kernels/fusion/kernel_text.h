// A generated kernel's source and arguments, built side by side. Every size and address is an
// argument and every name is numbered, so the source follows from the structure alone.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

#include "cuda_kernels/launch.h"

namespace winnow {

// Source text that has no side effect.
using Expression = std::string;

// The unsigned integer type of that size, in which generated code carries any element.
std::string_view word_type(int bytes);

// The C++ type of a number or bool.
std::string type_name(DType type);

// Names one of a node's numbers, so that each becomes an argument once.
struct ArgumentKey {
  int node;
  std::string_view what;
  std::size_t which = 0;

  bool operator==(const ArgumentKey&) const = default;
};

class KernelText {
 public:
  static constexpr const char* kEntryName = "winnow_fused";

  // `rereads` says that the kernel may read what it has written, so no pointer is restricted.
  KernelText(DeviceRef run_state, bool rereads);

  // A header of cuda_kernels/fusion/, besides the prelude.
  void include(std::string_view header);

  // Each of these adds a parameter, unless `key`, or the place, has one of that type already.
  // `key` and `type` are made of literals.
  Expression parameter(const ArgumentKey& key, std::string_view type, const void* value,
                       std::size_t bytes);
  Expression pointer(const DeviceRef& ref, int element_bytes, bool writes);

  // A new parameter of type `pointee*`, which is null if `ref` is absent.
  Expression writable(const DeviceRef& ref, std::string_view pointee);

  // As a signed 64-bit number, and as an offset, which wraps at 32 bits.
  Expression integer(const ArgumentKey& key, const Dim& value);
  Expression offset(const ArgumentKey& key, const Dim& value);

  struct Split {
    Expression quotient;
    Expression remainder;
  };
  Split divide(const Expression& number, const ArgumentKey& key, const Dim& by);

  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    write_line(format.get(), fmt::make_format_args(args...));
  }

  // Names a value. Within a scope, the same text gets the same name.
  Expression let(std::string_view type, const Expression& value);

  // A variable that starts as `value`.
  Expression variable(std::string_view type, const Expression& value);

  // Remembers a name for the rest of the scope.
  const Expression* recall(std::string_view key) const;
  void remember(std::string key, const Expression& name);

  // Writes `head {`, and later `}` followed by `tail`.
  void open(std::string_view head);
  void close(std::string_view tail = "");

  // The code that follows evaluates its device-side sizes anew, as a count may have been set.
  void end_stage();

  // The kernel is compiled so that `min_blocks` blocks of `max_threads` fit on a multiprocessor.
  std::string source(int max_threads, int min_blocks);
  Launch& launch() { return launch_; }

 private:
  struct Parameter {
    ArgumentKey key;
    std::string_view type;
    Expression name;
  };

  struct Pointer {
    DeviceRef ref;
    int element_bytes;
    bool writes;
    Expression name;
  };

  struct Size {
    Dim dim;
    Expression parameter;
    Expression value;  // Empty until this stage has evaluated it.
  };

  void write_line(fmt::string_view format, fmt::format_args args);
  Expression declare(std::string_view type);
  Expression fresh(char prefix) { return prefix + std::to_string(names_++); }

  bool rereads_;
  Launch launch_;
  std::vector<Parameter> parameters_;
  std::vector<Pointer> pointers_;
  std::vector<Size> sizes_;
  std::vector<std::pair<std::string, Expression>> remembered_;
  std::vector<std::size_t> scopes_;  // How much was remembered as each opened.
  int names_ = 0;

  std::string includes_;
  std::string declarations_;
  std::string body_;   // The earlier stages, and the lines that evaluate this one's sizes.
  std::string stage_;  // The rest of this stage.
};

}  // namespace winnow
