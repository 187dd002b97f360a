// What a comparison found, and the forms in which it is reported.
#pragma once

#include "backend/tools/diff/difference.h"
#include "winnow/session.h"

namespace winnow::diff {

// Each side's largest absolute error, against a run in double precision.
struct Fp64Errors {
  double expected;
  double actual;
};

// About one value.
struct Finding {
  std::string value;
  std::string node;  // Empty where none computes it.
  std::string op;
  std::vector<std::string> sources;
  std::optional<Place> place;
  int64_t execution = 0;  // Counts a node's visits, in a loop.
  Difference difference;
  std::string note;
  std::optional<Fp64Errors> fp64;
  bool compared = true;
};

// One way of comparing.
struct Check {
  // For each node, in the order of the run: its first failing value, or else its farthest.
  std::vector<Finding> nodes;
  std::optional<Finding> first;  // The first node to fail.

  std::vector<Finding> outputs;
  std::string error;  // What ended the run, or whatever else failed.
  std::string note;
  bool passed = true;
};

struct DataSetReport {
  std::string name;
  int64_t gpu_nodes = 0;
  int64_t cpu_nodes = 0;
  int64_t host_nodes = 0;

  std::optional<Check> isolated;
  std::optional<Check> end_to_end;
  std::optional<Check> plan;
  std::optional<Check> against;
  RunStats plan_stats;

  bool passed() const;
};

struct CheckKind {
  std::optional<Check> DataSetReport::* check;
  const char* key;
  const char* title;
};

inline constexpr CheckKind kChecks[] = {{&DataSetReport::isolated, "isolated", "each node alone"},
                                        {&DataSetReport::end_to_end, "end_to_end", "end to end"},
                                        {&DataSetReport::plan, "plan", "the real plan"},
                                        {&DataSetReport::against, "against", "the other runtime"}};

struct Report {
  std::string device;
  bool on_gpu = false;
  std::vector<DataSetReport> data_sets;

  // The most that any data set put there.
  int64_t gpu_nodes() const;

  // Why the comparison proves nothing, or empty.
  std::string vacuity() const;

  bool passed() const;
};

// With control characters and invalid UTF-8 escaped.
std::string printable(std::string_view text);

// Up, to three digits, so that what is printed passes.
double round_up_tolerance(double tolerance);

const char* place_key(Place place);

std::string as_text(const Report& report);
std::string as_junit(const Report& report);
std::string as_json(const Report& report);

}  // namespace winnow::diff
