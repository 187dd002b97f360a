#pragma once

#include "cli/options.h"

namespace winnow::cli {

struct RunCommand {
  CommonOptions common;
  ModelOptions model;
  std::string output_folder;
  std::string format = "pb";
  int repeat = 1;

  ExitCode execute() const;
};

}  // namespace winnow::cli
