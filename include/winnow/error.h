#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>

#include "winnow/export.h"

namespace winnow {

// The base of everything that winnow throws. A session stays usable after any of these, unless a
// DeviceError reports that the CUDA context is lost.
class WINNOW_API Error : public std::exception {
 public:
  explicit Error(std::string message, std::optional<std::int64_t> value = std::nullopt);
  ~Error() override;

  const char* what() const noexcept override;

  // The node and op at fault; empty where the error concerns no node.
  const std::string& node() const { return node_; }
  const std::string& op() const { return op_; }

  // The offending value, where that is one integer, such as an index out of range.
  std::optional<std::int64_t> value() const { return value_; }

  // Names the node at fault. The innermost one is kept.
  void blame(const std::string& node, const std::string& op);

  // Puts "context: " before the message.
  void add_context(const std::string& context);

 private:
  std::string message_;
  std::string node_;
  std::string op_;
  std::optional<std::int64_t> value_;
};

// The model cannot be read or cannot run.
class WINNOW_API InvalidModel : public Error {
  using Error::Error;
};

// An input, an option, or a value computed from them is wrong.
class WINNOW_API InvalidArgument : public Error {
  using Error::Error;
};

// A size overflows, or passes one of the session's limits.
class WINNOW_API LimitExceeded : public Error {
  using Error::Error;
};

// The run was cancelled, or passed its deadline.
class WINNOW_API Cancelled : public Error {
  using Error::Error;
};

// Host memory, device memory or disk space ran out.
class WINNOW_API ResourceExhausted : public Error {
  using Error::Error;
};

// There is no usable GPU, or a CUDA call failed.
class WINNOW_API DeviceError : public Error {
  using Error::Error;
};

}  // namespace winnow
