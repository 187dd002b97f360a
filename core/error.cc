#include "core/errors.h"
#include "core/fault.h"

namespace winnow {

Error::Error(std::string message, std::optional<int64_t> value)
    : message_(std::move(message)), value_(value) {}

Error::~Error() = default;

const char* Error::what() const noexcept { return message_.c_str(); }

void Error::blame(const std::string& node, const std::string& op) {
  if (!op_.empty()) return;
  node_ = node;
  op_ = op;
  add_context(fmt::format("node '{}' ({})", node, op));
}

void Error::add_context(const std::string& context) { message_ = context + ": " + message_; }

int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum))
    throw error<LimitExceeded>("the size {} + {} overflows 64 bits", a, b);
  return sum;
}

int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product))
    throw error<LimitExceeded>("the size {} x {} overflows 64 bits", a, b);
  return product;
}

int normalize_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    throw InvalidArgument(fmt::format("axis {} is out of range for rank {}", axis, rank), axis);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

void throw_fault(const Fault& fault) {
  const auto [kind, position, value, bound] = fault;
  std::string message;
  switch (kind) {
    case FaultKind::kIndexOutOfRange:
      message = fmt::format("index {} at position {} is out of range for an axis of length {}",
                            value, position, bound);
      break;
    case FaultKind::kValueOutOfRange:
      message = fmt::format("value {} at position {} is outside [0, {}]", value, position, bound);
      break;
    case FaultKind::kDivisionByZero:
      message = fmt::format("integer division by zero at position {}", position);
      break;
    case FaultKind::kTooManyRequested:
      message = fmt::format("K = {} is outside [0, {}], the length of the axis", value, bound);
      break;
    case FaultKind::kNoPossibleClass:
      message = fmt::format("row {} has no possible class", value);
      break;
  }
  throw InvalidArgument(message, value);
}

}  // namespace winnow
