#include "cli/options.h"

#include <fmt/format.h>

#include <charconv>

namespace winnow::cli {
namespace {

template <typename Number>
Number parse(const std::string& text, const char* flag, const char* kind) {
  Number value = 0;
  const char* last = text.data() + text.size();
  const auto [parsed, status] = std::from_chars(text.data(), last, value);
  if (status != std::errc() || parsed != last)
    throw InvalidArgument(fmt::format("{}: '{}' is not {}", flag, text, kind));
  return value;
}

}  // namespace

SessionOptions CommonOptions::session_options() const {
  SessionOptions options = session;
  options.log = [](LogLevel level, std::string_view message) {
    // A command may open many sessions, so it says for itself that there is no GPU.
    if (level == LogLevel::kWarning && !message.ends_with("runs on the CPU"))
      fmt::print(stderr, "warning: {}\n", message);
  };
  for (const std::string& entry : tuning) {
    const auto [name, value] = split_assignment(entry, "--tune");
    options.tuning[name] = parse_integer(value, "--tune");
  }
  return options;
}

RunOptions CommonOptions::run_options() const {
  using Clock = std::chrono::steady_clock;
  if (!timeout_seconds) return {};
  const std::chrono::duration<double> timeout(*timeout_seconds);
  return {.deadline = Clock::now() + std::chrono::duration_cast<Clock::duration>(timeout)};
}

std::pair<std::string, std::string> split_assignment(const std::string& text, const char* flag) {
  const std::size_t at = text.find('=');
  if (at == std::string::npos)
    throw InvalidArgument(fmt::format("{} takes NAME=VALUE, not '{}'", flag, text));
  return {text.substr(0, at), text.substr(at + 1)};
}

std::pair<std::string, std::string> split_optional_name(const std::string& text) {
  const std::size_t at = text.rfind('=');
  if (at == std::string::npos) return {"", text};
  return {text.substr(0, at), text.substr(at + 1)};
}

std::int64_t parse_integer(const std::string& text, const char* flag) {
  return parse<std::int64_t>(text, flag, "a 64-bit integer");
}

double parse_real(const std::string& text, const char* flag) {
  return parse<double>(text, flag, "a number");
}

}  // namespace winnow::cli
