#pragma once

#include "cli/options.h"
#include "winnow/diff.h"

namespace winnow::cli {

struct DiffCommand {
  CommonOptions common;
  ModelOptions model;  // Its data folder is not used.
  std::vector<std::string> data_folders;
  std::vector<std::string> against_folders;
  int trials = 0;

  DiffOptions options;
  std::vector<std::string> absolute;  // [NAME=]VALUE
  std::vector<std::string> relative;
  std::string reference = "native";

  bool json = false;
  std::string junit_file;
  std::string repro_folder;

  ExitCode execute() const;
};

}  // namespace winnow::cli
