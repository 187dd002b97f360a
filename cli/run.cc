#include "cli/run.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <random>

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

// Removed again, with whatever is still in it.
class StagingFolder {
 public:
  explicit StagingFolder(const fs::path& parent)
      : path_(parent / fmt::format(".winnow-{:08x}.tmp", std::random_device()())) {
    fs::create_directories(path_);
  }
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// Files are numbered, so that no output's name ever becomes a path. None is replaced until all
// are written, so that a full disk does not leave a mix of two runs.
void save_outputs(const RunCommand& command, const std::vector<PortInfo>& ports,
                  const std::vector<Value>& outputs) {
  const fs::path folder = command.output_folder;
  const StagingFolder staging(folder);
  std::vector<std::string> staged;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string file = fmt::format("output_{}.{}", i, command.format);
    const bool is_special = fs::exists(folder / file) && !fs::is_regular_file(folder / file);
    save_value((is_special ? folder : staging.path()) / file, {ports[i].name, outputs[i]},
               ports[i].type);
    if (!is_special) staged.push_back(file);
  }
  for (const std::string& file : staged) fs::rename(staging.path() / file, folder / file);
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
