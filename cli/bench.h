#pragma once

#include "cli/options.h"
#include "winnow/bench.h"

namespace winnow::cli {

struct BenchCommand {
  CommonOptions common;
  ModelOptions model;
  BenchOptions options;
  bool json = false;
  bool all_nodes = false;
  std::string trace_file;

  ExitCode execute() const;
};

// A result, with what is worked out from it.
struct BenchReport {
  std::string model;
  std::string device;
  std::vector<std::pair<std::string, std::string>> inputs;  // Name and type.
  int warm_up;
  bool transfers;
  BenchResult result;
  std::vector<std::pair<const char*, double>> latencies;
  double runs_per_second = 0;
  double spread = 0;  // The standard deviation over the mean.
  std::vector<std::string> warnings;
};

std::string bench_as_json(const BenchReport& report);
std::string as_chrome_trace(const BenchReport& report);

}  // namespace winnow::cli
