#pragma once

#include "cli/options.h"

namespace winnow::cli {

struct OpsCommand {
  std::vector<std::string> names;  // Empty: all.
  bool json = false;
  bool markdown = false;

  ExitCode execute() const;
};

}  // namespace winnow::cli
