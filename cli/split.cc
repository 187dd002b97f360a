#include "cli/split.h"

#include <fmt/ranges.h>

#include <filesystem>

#include "winnow/io.h"

namespace winnow::cli {

ExitCode SplitCommand::execute() const {
  const SplitModel halves = split_model(OnnxModel::load(model, map_weights), at);
  const auto path_of = [&](const std::string& given, const char* extension) {
    std::filesystem::path path = std::filesystem::path(model).replace_extension(extension);
    if (!output_folder.empty()) path = output_folder / path.filename();
    return given.empty() ? path.string() : given;
  };
  const std::string backbone_path = path_of(backbone, ".backbone.onnx");
  const std::string tail_path = path_of(tail, ".tail.onnx");
  if (!output_folder.empty()) std::filesystem::create_directories(output_folder);
  halves.save(backbone_path, tail_path);
  report_written(backbone_path, halves.backbone);
  report_written(tail_path, halves.tail);
  return kDone;
}

void report_written(const std::string& path, const OnnxModel& model) {
  fmt::print(same_file(path, "/proc/self/fd/1") ? stderr : stdout,
             "wrote {} (opset {})\n  inputs:  {}\n  outputs: {}\n", path, model.opset(),
             fmt::join(model.input_names(), ", "), fmt::join(model.output_names(), ", "));
}

}  // namespace winnow::cli
