#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/errors.h"

namespace winnow {

// Owns a file descriptor, which may be -1.
class Descriptor {
 public:
  explicit Descriptor(int descriptor) : descriptor_(descriptor) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// ResourceExhausted where the machine ran out of something, and otherwise InvalidArgument.
[[noreturn]] inline void throw_errno(std::string_view what) {
  const int code = errno;
  const std::string message = fmt::format("{}: {}", what, std::generic_category().message(code));
  for (const int exhausted : {ENOSPC, EDQUOT, EFBIG, ENOMEM, EMFILE, ENFILE, EIO})
    if (code == exhausted) throw ResourceExhausted(message);
  throw InvalidArgument(message);
}

}  // namespace winnow
