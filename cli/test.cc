#include "cli/test.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cli/counts.h"
#include "cli/inputs.h"

namespace winnow::cli {
namespace {

namespace fs = std::filesystem;

void find_cases(const fs::path& folder, std::vector<fs::path>& cases) {
  if (fs::exists(folder / kModelFile)) return cases.push_back(folder);
  for (const std::string& below : subfolders(folder)) find_cases(below, cases);
}

struct Verdict {
  bool passed;
  std::string detail;
};

std::optional<std::string> first_mismatch(const Session& session, const std::vector<Value>& outputs,
                                          const std::vector<NamedValue>& expected,
                                          Tolerance tolerance) {
  if (expected.size() != outputs.size())
    return fmt::format("{} output files for {} outputs", expected.size(), outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = session.outputs()[i].name;
    const auto named = std::find_if(expected.begin(), expected.end(),
                                    [&](const NamedValue& value) { return value.name == name; });
    const Value& wanted = (named != expected.end() ? *named : expected[i]).value;
    if (const auto difference = mismatch(outputs[i], wanted, tolerance))
      return fmt::format("output '{}': {}", name, *difference);
  }
  return std::nullopt;
}

Verdict run_case(const TestCommand& command, const SessionOptions& options,
                 const fs::path& folder) {
  const Session session((folder / kModelFile).string(), options);
  RunStats most;
  const std::vector<std::string> data_sets = data_sets_in(folder);
  for (const std::string& data : data_sets) {
    const std::vector<NamedValue> inputs = load_numbered(data, "input", session.inputs());
    const std::vector<NamedValue> expected = load_numbered(data, "output", session.outputs());
    for (int i = 0; i < command.repeat; ++i) {
      RunStats stats;
      RunOptions run = command.common.run_options();
      run.stats = &stats;
      if (const auto difference = first_mismatch(session, session.run(inputs, run), expected,
                                                 command.exact ? Tolerance{} : command.tolerance))
        return {false, fmt::format("{}: {}", fs::path(data).filename().string(), *difference)};
      for (const auto count :
           {&RunStats::gpu_nodes, &RunStats::cpu_nodes, &RunStats::launches, &RunStats::waits})
        most.*count = std::max(most.*count, stats.*count);
    }
  }
  if (data_sets.empty()) return {false, "it has no test_data_set folder"};
  return {true, counted(std::ssize(data_sets), "data set") +
                    (session.uses_gpu() ? "; " + describe_work(most) : "")};
}

}  // namespace

ExitCode TestCommand::execute() const {
  std::vector<fs::path> cases;
  for (const std::string& folder : folders) {
    const std::size_t before = cases.size();
    find_cases(folder, cases);
    if (cases.size() == before)
      throw InvalidArgument(fmt::format("{}: no {} in it or below it", folder, kModelFile));
  }

  // A bad option or a missing GPU is no case's fault, so an empty model meets it first.
  const SessionOptions options = common.session_options();
  Session::from_bytes(R"(<ir_version: 8, opset_import: ["": 13]> g (float x) => (x) {})", options);

  int failed = 0;
  for (const fs::path& folder : cases) {
    Verdict verdict{};
    try {
      verdict = run_case(*this, options, folder);
    } catch (const Error& error) {
      verdict = {false, error.what()};
    }
    failed += verdict.passed ? 0 : 1;
    fmt::print("{} {}: {}\n", verdict.passed ? "PASS" : "FAIL", folder.string(), verdict.detail);
    std::fflush(stdout);
  }
  fmt::print("{} passed, {} failed\n", cases.size() - failed, failed);
  return failed == 0 ? kDone : kResultsDiffer;
}

}  // namespace winnow::cli
