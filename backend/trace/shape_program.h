// A trace with the inputs' lengths as parameters: the calls that the tracer made along one path
// through the model, and the templates of the steps that it wrote. For new lengths only the calls
// whose operands change are made again, and those that are equal, as in equal layers, only once.
#pragma once

#include <variant>

#include "backend/trace/segment_template.h"
#include "backend/trace/trace_writer.h"

namespace winnow {

// Something about a value that the tracer went by, beyond its structure.
struct Requirement {
  enum class Property : uint8_t { kSameShape, kSameElements, kHasElements, kFillsBuffer, kAtStart };

  Symbol value;
  Property property;
  int64_t elements = 0;  // The least, for kHasElements.

  bool is_met_by(const Facts& facts) const;
};

// Two calls whose counts are sums. The tracer went by whether those are of the same sizes.
struct SumComparison {
  std::shared_ptr<const Call> first;
  std::shared_ptr<const Call> second;

  bool are_equal(const Valuation& lengths) const {
    return same_dims(lengths[*first].addends, lengths[*second].addends);
  }
};

// A guard, and the symbols for what it finds out.
struct Observation {
  Guard::Kind kind;
  std::vector<int> items;
  std::vector<Symbol> before;  // The values that it adds to. Empty for outlines.
  std::vector<Symbol> after;

  std::vector<Facts> findings(const Guard& guard, const Valuation& lengths) const;
};

// A step whose host operands may follow from the lengths.
template <typename Kind>
struct HostTemplate {
  Kind step;
  std::vector<Symbol> values;  // For each operand, its value if that is in no register.
};

TraceStep instantiate(const HostTemplate<CpuStep>& from, const Valuation& lengths);
TraceStep instantiate(const HostTemplate<Finish>& from, const Valuation& lengths);

struct ShapeProgram {
  using Instruction =
      std::variant<std::shared_ptr<const Call>, Requirement, SumComparison,
                   std::shared_ptr<const Observation>, std::shared_ptr<const SegmentTemplate>,
                   std::shared_ptr<const HostTemplate<CpuStep>>,
                   std::shared_ptr<const HostTemplate<Finish>>, Release>;

  std::vector<Symbol> inputs;
  std::vector<Instruction> instructions;
  int symbols = 0;
  int calls = 0;
  int64_t bytes = 0;  // About what it keeps alive.

  // Gives the writer the run's steps. It stops, and says so, where these lengths would take the
  // tracer another way: a regime changes, a length becomes 0 or 1, or a branch goes otherwise.
  bool run(std::span<const Facts> given, const LaunchLimits& limits, const CpuResources& cpu,
           TraceWriter& writer) const;
};

}  // namespace winnow
