// What every function of the C API needs: checked arguments, and exceptions turned into statuses.
#pragma once

#include <cstring>
#include <span>

#include "core/errors.h"
#include "core/function_ref.h"
#include "winnow/winnow_c.h"

struct winnow_error {
  winnow::Error cause;
};

namespace winnow::c_api {

winnow_status guarded(winnow_error** error, FunctionRef<void()> work) noexcept;

// Throws the exception that `status` stands for.
[[noreturn]] void throw_status(winnow_status status, const std::string& message);

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) throw invalid("{} is null", name);
  return pointer;
}

// Hands the caller what `make` returns, or null.
template <typename Handle, typename Make>
winnow_status create(Handle** result, winnow_error** error, const Make& make) noexcept {
  return guarded(error, [&] {
    *required(result, "the pointer for the result") = nullptr;
    *result = make();
  });
}

template <typename T>
std::span<const T> array(const T* first, std::size_t count, const char* name) {
  if (first == nullptr && count > 0) throw invalid("{} is null, but its count is {}", name, count);
  return {first, count};
}

inline std::string text_or(const char* text, const char* otherwise = "") {
  return text != nullptr ? text : otherwise;
}

// How much of a struct that starts with its size both sides know.
std::size_t common_size(std::size_t given, std::size_t known, const char* name);

// A shorter struct is from an older header. A longer one may not set what this library lacks.
template <typename Options>
Options read_versioned(const Options* given, const char* name) {
  static_assert(std::has_unique_object_representations_v<Options>, "padding could hide a field");
  Options options{};
  if (given == nullptr) return options;
  std::memcpy(&options, given, common_size(given->struct_size, sizeof options, name));
  for (std::size_t at = sizeof options; at < given->struct_size; ++at)
    if (reinterpret_cast<const char*>(given)[at] != 0)
      throw invalid("{} sets a field that winnow {} does not have", name, winnow_version());
  return options;
}

template <typename Stats>
void write_versioned(Stats* destination, Stats stats) {
  stats.struct_size = required(destination, "stats")->struct_size;
  const std::size_t size = common_size(stats.struct_size, sizeof stats, "stats");
  std::memset(destination, 0, stats.struct_size);
  std::memcpy(destination, &stats, size);
}

}  // namespace winnow::c_api
