#pragma once

#include "cli/options.h"

namespace winnow::cli {

struct TestCommand {
  CommonOptions common;
  std::vector<std::string> folders;
  Tolerance tolerance = {.relative = 1e-3, .absolute = 1e-4};
  bool exact = false;
  int repeat = 1;

  ExitCode execute() const;
};

}  // namespace winnow::cli
