// Triton's and winnow's statuses as exceptions, and back.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "integrations/triton/triton_api.h"
#include "winnow/winnow_c.h"

namespace winnow::triton {

struct Failure : std::runtime_error {
  explicit Failure(const std::string& message, ErrorCode kind = ErrorCode::kInvalidArgument)
      : std::runtime_error(message), code(kind) {}

  ErrorCode code;
};

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<Handle, Releaser<kRelease>>;

using OwnedStatus = Owned<TRITONSERVER_Error, TRITONSERVER_ErrorDelete>;

inline void check(Status status) {
  if (const OwnedStatus error{status})
    throw Failure(TRITONSERVER_ErrorMessage(status), TRITONSERVER_ErrorCode(status));
}

inline void log(LogLevel level, const char* message) {
  if (!TRITONSERVER_LogIsEnabled(level)) return;
  const OwnedStatus ignored{TRITONSERVER_LogMessage(level, "winnow", 0, message)};
}

// For a failure that no request can be told of.
inline void log_failure(Status status) {
  if (const OwnedStatus error{status}) log(LogLevel::kError, TRITONSERVER_ErrorMessage(status));
}

// Calls a function of winnow's, whose last argument is its error.
void call(auto function, auto... arguments) {
  winnow_error* details = nullptr;
  const winnow_status status = function(arguments..., &details);
  if (status == WINNOW_OK) return;
  const Owned<winnow_error, winnow_error_release> error{details};
  const bool is_internal = status == WINNOW_DEVICE_ERROR || status == WINNOW_INTERNAL_ERROR;
  throw Failure(winnow_error_message(details), status == WINNOW_RESOURCE_EXHAUSTED
                                                   ? ErrorCode::kUnavailable
                                               : is_internal ? ErrorCode::kInternal
                                                             : ErrorCode::kInvalidArgument);
}

Status guarded(const auto& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Failure& failure) {
    return TRITONSERVER_ErrorNew(failure.code, failure.what());
  } catch (const std::exception& other) {
    return TRITONSERVER_ErrorNew(ErrorCode::kInternal, other.what());
  }
}

}  // namespace winnow::triton
