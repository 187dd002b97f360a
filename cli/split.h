#pragma once

#include <string>
#include <vector>

#include "cli/options.h"
#include "winnow/onnx_model.h"

namespace winnow::cli {

struct SplitCommand {
  std::string model;
  std::vector<std::string> at;
  std::string output_folder;  // The model's own where empty.
  std::string backbone;
  std::string tail;
  bool map_weights = false;

  ExitCode execute() const;
};

// Prints the path, with the model's opset, inputs and outputs.
void report_written(const std::string& path, const OnnxModel& model);

}  // namespace winnow::cli
