#pragma once

#include <unordered_map>

#include "backend/tools/diff/findings.h"
#include "backend/tools/diff/tape.h"

namespace winnow::diff {

// What every check of one data set goes by.
struct Baseline {
  const Program& program;
  const DiffOptions& options;
  Tape reference;
  std::optional<Tape> fp64;
};

// A node with the inputs and the results that make a test case of it.
struct Culprit {
  const Step* step;
  Execution execution;
  std::optional<Tolerance> tolerance;
};

// Brings each node's results to the host as the run goes, and compares them with the reference's.
class NodeChecker final : public StepObserver {
 public:
  enum class Mode : uint8_t {
    kIsolated,  // The reference's results then replace them.
    kEndToEnd,
  };

  // Values of the main graph that are named in `keep` are kept.
  NodeChecker(const Baseline& baseline, Mode mode, std::span<const NamedValue> keep = {});

  bool takes_over(const Step& step, Interpreter& interpreter) override;
  void ran(const Step& step, Place place, std::string_view reason) override;
  void finished(const Step& step, Interpreter& interpreter) override;

  // For an error that ended the run.
  void failed(const Error& error);

  Check& check() { return check_; }
  const std::optional<Culprit>& culprit() const { return culprit_; }
  int64_t count(Place place) const;
  const Value* kept(ValueId id) const;

  // With its node filled in, and no difference yet.
  Finding finding_for(const Step& step, ValueId value) const;

 private:
  struct Visits {
    int64_t count = 0;
    std::optional<Place> place;
    int row = -1;  // In Check::nodes.
  };

  void compare(const Step& step, const Execution& expected, std::span<const Value> outputs,
               Interpreter& interpreter);
  void add(const Step& step, Finding finding, const Execution* expected);

  const Baseline& baseline_;
  Mode mode_;
  Check check_;
  std::unordered_map<const Step*, Visits> visits_;
  std::unordered_map<ValueId, Value> kept_;
  const Step* current_ = nullptr;
  std::optional<Culprit> culprit_;
};

// Nothing unless all three hold real numbers in one shape.
std::optional<Fp64Errors> errors_against(const Value& truth, const Value& expected,
                                         const Value& actual);

}  // namespace winnow::diff
