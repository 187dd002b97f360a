#include "cli/run.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "cli/inputs.h"
#include "winnow/io.h"

namespace winnow::cli {
namespace {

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
  std::filesystem::create_directories(command.output_folder);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    save_value(fmt::format("{}/output_{}.{}", command.output_folder, i, command.format),
               {ports[i].name, outputs[i]}, ports[i].type);
}

}  // namespace

ExitCode RunCommand::execute() const {
  const auto [session, inputs] = load_model(model, common.session_options());
  if (!session.uses_gpu() && common.session.device == "auto")
    fmt::print(stderr, "No GPU was found: running on the CPU.\n");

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
  fmt::print("{}: {} nodes on the GPU, {} on the CPU, {} launches, {} waits; {:.3f} ms{}\n",
             session.device_name(), stats.gpu_nodes, stats.cpu_nodes, stats.launches, stats.waits,
             milliseconds[repeat / 2], repeat > 1 ? fmt::format(" (median of {})", repeat) : "");
  return kDone;
}

}  // namespace winnow::cli
