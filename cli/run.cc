#include "cli/run.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "cli/counts.h"
#include "cli/inputs.h"
#include "winnow/io.h"

namespace winnow::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kPreviewElements = 12;

std::string preview(const Value& value) {
  if (value.kind() != ValueKind::kTensor) return "";
  const Tensor& tensor = value.tensor();
  std::vector<std::string> elements;
  for (std::int64_t at = 0; at < std::min(tensor.size(), kPreviewElements); ++at)
    elements.push_back(format_element(tensor, at));
  if (tensor.size() > kPreviewElements) elements.emplace_back("...");
  return fmt::format(" = [{}]", fmt::join(elements, ", "));
}

// Files are numbered, so that no output's name ever becomes a path.
void save_outputs(const RunCommand& command, const std::vector<PortInfo>& ports,
                  const std::vector<Value>& outputs) {
  const fs::path folder = command.output_folder;
  fs::create_directories(folder);
  std::vector<ValueFile> files;
  for (std::size_t i = 0; i < outputs.size(); ++i)
    files.push_back({folder / fmt::format("output_{}.{}", i, command.format),
                     {ports[i].name, outputs[i]},
                     ports[i].type});
  save_values(files);
}

}  // namespace

ExitCode RunCommand::execute() const {
  const auto [session, inputs] = load_model(model, common);
  say_if_no_gpu(session, common);

  std::vector<Value> outputs;
  std::vector<double> milliseconds;
  RunStats stats;
  for (int i = 0; i < repeat; ++i) {
    RunOptions options = common.run_options();
    options.stats = &stats;
    outputs.clear();
    const auto start = std::chrono::steady_clock::now();
    outputs = session.run(inputs, options);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    milliseconds.push_back(time.count());
  }

  if (!output_folder.empty()) save_outputs(*this, session.outputs(), outputs);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    fmt::print("{}: {}{}\n", session.outputs()[i].name, describe(outputs[i]), preview(outputs[i]));
  std::sort(milliseconds.begin(), milliseconds.end());
  fmt::print("{}: {}; {:.3f} ms{}\n", session.device_name(), describe_work(stats),
             milliseconds[repeat / 2], repeat > 1 ? fmt::format(" (median of {})", repeat) : "");
  return kDone;
}

}  // namespace winnow::cli
