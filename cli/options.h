// What the command line says, apart from how it is parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "winnow/compare.h"
#include "winnow/session.h"

namespace winnow::cli {

enum ExitCode : std::uint8_t {
  kDone = 0,
  kResultsDiffer = 1,
  kBadInput = 2,
  kDeviceFailure = 3,
};

struct CommonOptions {
  SessionOptions session;
  std::vector<std::string> tuning;  // NAME=VALUE
  std::optional<double> timeout_seconds;

  // With `tuning` parsed into it.
  SessionOptions session_options() const;

  // With a deadline that starts now.
  RunOptions run_options() const;
};

struct ModelOptions {
  std::string model;
  std::vector<std::string> input_files;  // NAME=FILE, or an .npz
  std::string data_folder;
  std::vector<std::string> shapes;  // NAME=AxBxC
  std::vector<std::string> ranges;  // [NAME=]LOW:HIGH
  std::uint64_t seed = 0;

  bool gives_inputs() const { return !input_files.empty() || !data_folder.empty(); }
};

// Splits NAME=VALUE at the first "=". `flag` names the option in the error.
std::pair<std::string, std::string> split_assignment(const std::string& text, const char* flag);

// Splits [NAME=]VALUE at the last "=". The name is empty where there is none.
std::pair<std::string, std::string> split_optional_name(const std::string& text);

std::int64_t parse_integer(const std::string& text, const char* flag);
double parse_real(const std::string& text, const char* flag);

}  // namespace winnow::cli
