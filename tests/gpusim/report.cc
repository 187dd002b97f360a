#include "tests/gpusim/report.h"

#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "tests/gpusim/protocol.h"

namespace gpusim {
namespace {

constexpr uint64_t kDefaultMaxInstructions = 1'000'000'000;

uint64_t number_from(const char* variable, uint64_t otherwise = 0) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

// Lines go out at once, so that a process that is killed or forks is still counted exactly.
void append_to_journal(const std::string& line) {
  static const char* const path = std::getenv(kJournalVariable);
  static std::FILE* const journal = path != nullptr ? std::fopen(path, "ae") : nullptr;
  if (journal == nullptr) return;
  std::fprintf(journal, "%s\n", line.c_str());
  std::fflush(journal);
}

}  // namespace

const Options& options() {
  static const Options options{
      .checks = number_from(kNoChecksVariable) == 0,
      .decode_all = number_from(kDecodeAllVariable) != 0,
      .seed = number_from(kSeedVariable),
      .max_instructions = number_from(kMaxInstructionsVariable, kDefaultMaxInstructions),
      .failing_call = number_from(kFailCallVariable),
      .failing_allocation = number_from(kFailAllocationVariable)};
  return options;
}

Counters& totals() { return immortal<Counters>(); }

void count(const Counters& increment, const std::string& kernel) {
  accumulate(totals(), increment);
  static const bool wanted = number_from(kStatsVariable) != 0;
  if (!wanted) return;
  std::string line;
  for (const CounterField& field : kCounterFields) {
    line += std::to_string(increment.*field.member) + ' ';
  }
  append_to_journal(line + kernel);
}

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  char* text = nullptr;
  const int length = vasprintf(&text, pattern, arguments);
  va_end(arguments);
  if (length < 0) return pattern;
  std::string result(text, length);
  std::free(text);
  return result;
}

void fault(const std::string& message) {
  std::fflush(stdout);
  std::fprintf(stderr, "gpusim: %s\n", message.c_str());
  append_to_journal(kFaultLine);
  _exit(kFaultStatus);
}

}  // namespace gpusim
