#include "backend/c_api/boundary.h"

namespace winnow::c_api {
namespace {

winnow_status status_of(const std::exception& thrown) {
  if (dynamic_cast<const InvalidModel*>(&thrown) != nullptr) return WINNOW_INVALID_MODEL;
  if (dynamic_cast<const InvalidArgument*>(&thrown) != nullptr) return WINNOW_INVALID_ARGUMENT;
  if (dynamic_cast<const LimitExceeded*>(&thrown) != nullptr) return WINNOW_LIMIT_EXCEEDED;
  if (dynamic_cast<const Cancelled*>(&thrown) != nullptr) return WINNOW_CANCELLED;
  if (dynamic_cast<const DeviceError*>(&thrown) != nullptr) return WINNOW_DEVICE_ERROR;
  if (dynamic_cast<const ResourceExhausted*>(&thrown) != nullptr ||
      dynamic_cast<const std::bad_alloc*>(&thrown) != nullptr)
    return WINNOW_RESOURCE_EXHAUSTED;
  return WINNOW_INTERNAL_ERROR;
}

// Null where there is no memory even for that.
winnow_error* details_of(const std::exception& thrown) noexcept {
  try {
    const auto* own = dynamic_cast<const Error*>(&thrown);
    return new winnow_error{own != nullptr ? *own : Error(thrown.what())};
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace

winnow_status guarded(winnow_error** error, FunctionRef<void()> work) noexcept {
  if (error != nullptr) *error = nullptr;
  try {
    work();
    return WINNOW_OK;
  } catch (const std::exception& thrown) {
    if (error != nullptr) *error = details_of(thrown);
    return status_of(thrown);
  } catch (...) {  // From a callback that is written in C++.
    return WINNOW_INTERNAL_ERROR;
  }
}

void throw_status(winnow_status status, const std::string& message) {
  if (status == WINNOW_INVALID_MODEL) throw InvalidModel(message);
  if (status == WINNOW_INVALID_ARGUMENT) throw InvalidArgument(message);
  if (status == WINNOW_LIMIT_EXCEEDED) throw LimitExceeded(message);
  if (status == WINNOW_CANCELLED) throw Cancelled(message);
  if (status == WINNOW_RESOURCE_EXHAUSTED) throw ResourceExhausted(message);
  if (status == WINNOW_DEVICE_ERROR) throw DeviceError(message);
  throw Error(message);
}

std::size_t common_size(std::size_t given, std::size_t known, const char* name) {
  constexpr std::size_t kLargest = 4096;
  if (given == 0 || given > kLargest || given % sizeof given != 0)
    throw invalid("the struct_size of {} is {}; set it to the struct's sizeof", name, given);
  return std::min(given, known);
}

}  // namespace winnow::c_api

const char* winnow_error_message(const winnow_error* error) {
  return error != nullptr ? error->cause.what() : "";
}

const char* winnow_error_node(const winnow_error* error) {
  return error != nullptr ? error->cause.node().c_str() : "";
}

const char* winnow_error_op(const winnow_error* error) {
  return error != nullptr ? error->cause.op().c_str() : "";
}

bool winnow_error_value(const winnow_error* error, int64_t* value) {
  if (error == nullptr || !error->cause.value()) return false;
  if (value != nullptr) *value = *error->cause.value();
  return true;
}

void winnow_error_release(winnow_error* error) { delete error; }
