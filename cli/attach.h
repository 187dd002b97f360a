#pragma once

#include <map>
#include <string>

#include "cli/options.h"

namespace winnow::cli {

struct AttachCommand {
  std::string model;
  std::string recipe;
  std::string output;
  std::map<std::string, std::string> arguments;  // By parameter; empty where none is given.
  bool keep_outputs = false;
  bool map_weights = false;
  int opset = 0;

  AttachCommand();
  ExitCode execute() const;
};

// Such as "--iou-threshold".
std::string flag_of(std::string parameter);

// Each recipe with its flags and their defaults.
std::string describe_recipes();

}  // namespace winnow::cli
