#include "backend/trace/shape_program.h"

#include <algorithm>
#include <deque>

namespace winnow {
namespace {

// Gives the bytes of those that follow from the lengths.
int64_t fill_operands(std::span<HostOperand> operands, std::span<const Symbol> values,
                      const Valuation& lengths) {
  int64_t bytes = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Facts* facts = lengths.find(values[i]);
    if (facts == nullptr) continue;
    operands[i].value = facts->known_or_outline();
    if (values[i].number >= 0 && facts->known && facts->kind == ValueKind::kTensor)
      bytes += facts->capacity_bytes();
  }
  return bytes;
}

// Each instruction says whether the program may go on.
class Evaluation {
 public:
  Evaluation(const ShapeProgram& program, const LaunchLimits& limits, const CpuResources& cpu,
             TraceWriter& writer)
      : limits_(limits),
        cpu_(cpu),
        writer_(writer),
        recorder_(limits),
        lengths_{std::vector<const Facts*>(program.symbols),
                 std::vector<const Outcome*>(program.calls)},
        latest_of_kin_(program.calls) {}

  // A value that turns out as it was traced stays null, which spares the calls that read it.
  bool assign(const Symbol& symbol, const Facts& facts) {
    if (!same_facts(facts, *symbol.facts)) lengths_.facts[symbol.number] = &facts;
    return same_structure(facts, *symbol.facts);
  }

  bool operator()(const std::shared_ptr<const Call>& call) {
    bool changed = false;
    operands_.clear();
    for (const Symbol& operand : call->operands) {
      operands_.push_back(lengths_.find(operand));
      changed |= operands_.back() != operand.facts.get();
    }
    if (!changed) return true;
    const Repeated* repeated = latest_of_kin_[call->kin];
    while (repeated != nullptr && !serves(repeated->outcome, repeated->operands, operands_))
      repeated = repeated->earlier;
    if (repeated == nullptr && (repeated = repeat(*call)) == nullptr) return false;
    lengths_.outcomes[call->number] = &repeated->outcome;
    std::ranges::copy(repeated->results, lengths_.facts.begin() + call->first_result);
    return true;
  }

  bool operator()(const Requirement& requirement) const {
    return requirement.is_met_by(lengths_[requirement.value]) ==
           requirement.is_met_by(*requirement.value.facts);
  }

  bool operator()(const SumComparison& sums) const {
    return sums.are_equal(lengths_) == sums.are_equal({});
  }

  bool operator()(const std::shared_ptr<const Observation>& observation) {
    const std::vector<Facts>& found = findings_.emplace_back(
        observation->findings(writer_.add_guard(observation->kind, observation->items), lengths_));
    for (std::size_t i = 0; i < found.size(); ++i)
      if (!assign(observation->after[i], found[i])) return false;
    return true;
  }

  bool operator()(const std::shared_ptr<const SegmentTemplate>& segment) {
    std::shared_ptr<const GpuStep> step = instantiate(*segment, lengths_, limits_);
    return step && writer_.add(std::move(step));
  }

  template <typename Kind>
  bool operator()(const std::shared_ptr<const HostTemplate<Kind>>& step) {
    return writer_.add(instantiate(*step, lengths_));
  }

  bool operator()(const Release& release) { return writer_.add(release); }

 private:
  struct Repeated {
    std::vector<const Facts*> operands;
    Outcome outcome;
    std::vector<const Facts*> results;  // Null where one is as it was traced.
    const Repeated* earlier;            // Of the same kin.
  };

  const Repeated* repeat(const Call& call) {
    Outcome outcome;
    try {
      outcome = evaluate_call(call.step.get(), call.terms, operands_, limits_, cpu_);
    } catch (const Error&) {
      return nullptr;  // The tracer meets it too, and knows which error comes first.
    }
    if (!same_structure(outcome, *call.outcome, recorder_)) return nullptr;
    Repeated& repeated = repeated_.emplace_back(
        Repeated{operands_, std::move(outcome), {}, latest_of_kin_[call.kin]});
    for (const Facts& result : repeated.outcome.results) {
      const Facts& traced = call.outcome->results[repeated.results.size()];
      repeated.results.push_back(same_facts(result, traced) ? nullptr : &result);
    }
    return latest_of_kin_[call.kin] = &repeated;
  }

  const LaunchLimits& limits_;
  const CpuResources& cpu_;
  TraceWriter& writer_;
  const SegmentRecorder recorder_;
  Valuation lengths_;
  std::vector<const Facts*> operands_;
  std::deque<Repeated> repeated_;
  std::vector<const Repeated*> latest_of_kin_;
  std::deque<std::vector<Facts>> findings_;
};

}  // namespace

bool Requirement::is_met_by(const Facts& facts) const {
  switch (property) {
    case Property::kSameShape:
      return same_dims(facts.shape, value.facts->shape);
    case Property::kSameElements:
      return same_facts(facts, *value.facts);
    case Property::kHasElements:
      return facts.kind == ValueKind::kTensor && capacity(facts.shape) >= elements;
    case Property::kFillsBuffer:
      return facts.fills_buffer;
    case Property::kAtStart:
      break;
  }
  return facts.offset == 0;
}

std::vector<Facts> Observation::findings(const Guard& guard, const Valuation& lengths) const {
  std::vector<Facts> found;
  if (kind == Guard::Kind::kOutlines) {
    for (const Value& outline : guard.expected)
      found.push_back(facts_about(outline, Origin::kData));
  } else if (kind == Guard::Kind::kElements) {
    for (std::size_t i = 0; i < before.size(); ++i)
      found.emplace_back(lengths[before[i]]).known = guard.expected[i];
  } else {
    int64_t counts[kMaxCounts] = {};
    for (std::size_t i = 0; i < items.size(); ++i)
      counts[items[i]] = guard.expected[0].tensor().values<int64_t>()[i];
    for (const Symbol& value : before) found.push_back(resolved(lengths[value], counts));
  }
  return found;
}

TraceStep instantiate(const HostTemplate<CpuStep>& from, const Valuation& lengths) {
  CpuStep step = from.step;
  step.folded_bytes = fill_operands(step.inputs, from.values, lengths);
  return step;
}

TraceStep instantiate(const HostTemplate<Finish>& from, const Valuation& lengths) {
  Finish step = from.step;
  step.folded_bytes = fill_operands(step.outputs, from.values, lengths);
  return step;
}

bool ShapeProgram::run(std::span<const Facts> given, const LaunchLimits& limits,
                       const CpuResources& cpu, TraceWriter& writer) const {
  Evaluation evaluation(*this, limits, cpu, writer);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    if (!evaluation.assign(inputs[i], given[i])) return false;
  return std::ranges::all_of(instructions, [&](const Instruction& instruction) {
    return std::visit(evaluation, instruction);
  });
}

}  // namespace winnow
