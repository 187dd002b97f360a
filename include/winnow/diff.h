// Finds where the GPU's answer departs from the CPU reference's, or from another runtime's.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "winnow/session.h"

namespace winnow {

struct DiffOptions {
  // By the name of an output or any other value; the name "" serves the rest. What is not given
  // follows from the ops and types that lead to the value.
  std::map<std::string, double> absolute;
  std::map<std::string, double> relative;

  // Outputs that are not compared.
  std::vector<std::string> ignore;

  // Outputs to match as detections, whatever their order: boxes, then scores and classes if there
  // are any. NAME@N is a column of the last axis. One name with 5 or more columns is x1, y1, x2,
  // y2, score and class.
  std::vector<std::string> detections;
  double min_iou = 0.99;

  // Also measures each side's distance from a run in double precision.
  bool fp64 = false;
};

struct DiffData {
  std::string name;
  std::vector<NamedValue> inputs;

  // Another runtime's results: outputs, and any values of the main graph.
  std::optional<std::vector<NamedValue>> against;
};

enum class DiffFormat : std::uint8_t { kText, kJson, kJunit };

// Not thread-safe.
class WINNOW_API Differ {
 public:
  // Loads the model. It is called several times, with variants of the options.
  using Open = std::function<Session(const SessionOptions&)>;

  // Device "auto" means the GPU. With "cpu", each data set needs `against`.
  Differ(Open open, const SessionOptions& session, const DiffOptions& options = {});

  // The session that is being checked.
  const Session& session() const;

  // Adds a data set to the report. Throws InvalidArgument where both sides refuse its inputs.
  void compare(const DiffData& data, const RunOptions& options = {});

  // False also where nothing has been compared, or no node ran on the GPU.
  bool passed() const;

  std::string report(DiffFormat format) const;

  // Writes the first failing node alone, as a case in ONNX's test layout, and says what it wrote
  // and how to run it. Where no node is to blame it writes nothing, and gives nothing.
  std::optional<std::string> write_repro(const std::string& folder) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace winnow
