// An error that depends on the data. A CPU kernel throws the first that it meets; CUDA kernels
// record theirs and the lowest position wins, so both devices give one message.
#pragma once

#include "core/portable.h"

namespace winnow {

enum class FaultKind : int32_t {
  kIndexOutOfRange,   // `value` is not in [-bound, bound).
  kValueOutOfRange,   // `value` is not in [0, bound].
  kDivisionByZero,    // Integers only.
  kTooManyRequested,  // `value` elements were asked of `bound`.
  kNoPossibleClass,   // Row `value` of a distribution has no weight.
};

struct Fault {
  FaultKind kind;
  int64_t position;  // Row-major, in the tensor that holds the value; for a division, the output.
  int64_t value;
  int64_t bound;
};

// Throws InvalidArgument.
[[noreturn]] void throw_fault(const Fault& fault);

// Wraps a negative index once. The result is in [0, length) only if the index was in range.
WINNOW_HOST_DEVICE int64_t wrap_index(int64_t index, int64_t length) {
  return index < 0 ? index + length : index;
}

WINNOW_HOST_DEVICE bool in_range(int64_t wrapped, int64_t length) {
  return uint64_t(wrapped) < uint64_t(length);
}

#ifndef __CUDACC_RTC__
// The host's form: the wrapped index, or a throw.
inline int64_t checked_index(int64_t index, int64_t length, int64_t position) {
  const int64_t wrapped = wrap_index(index, length);
  if (!in_range(wrapped, length))
    throw_fault({FaultKind::kIndexOutOfRange, position, index, length});
  return wrapped;
}
#endif

}  // namespace winnow
