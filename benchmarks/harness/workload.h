#pragma once

#include <map>
#include <string>
#include <vector>

#include "winnow/compare.h"

namespace winnow::benchmarks {

// A model and its inputs.
class Workload {
 public:
  // `spec` is as in workloads.txt. Blank inputs are all zero, and serve only for planning.
  explicit Workload(const std::string& spec, bool blank = false);

  // What the reference kernels give. The first call runs them.
  const std::vector<Value>& expected();

  // What any implementation must read and write, counting the inputs in sectors of 32 bytes.
  std::int64_t compulsory_bytes(bool on_gpu);

  std::string spec;  // With every default written out.
  std::string model;
  std::vector<NamedValue> inputs;
  std::map<std::string, std::int64_t> tuning;
  Tolerance tolerance;
  std::int64_t read_bytes = 0;

  // Unless this is 0, a GPU writes the output over the first input, and moves only this much.
  std::int64_t in_place_bytes = 0;

 private:
  std::vector<Value> expected_;
};

}  // namespace winnow::benchmarks
