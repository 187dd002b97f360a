#include "backend/trace/trace_builder.h"

#include <algorithm>
#include <set>

namespace winnow {
namespace {

using Action = CallTerms::Action;
using Home = BufferSpec::Home;

constexpr std::size_t kMaxInstructions = 100'000;

// More than one layer has of any one operation, and few enough to search.
constexpr std::size_t kMaxRecentCalls = 48;

// For the cache's bound. Most instructions take a few hundred bytes.
constexpr int64_t kBytesPerInstruction = 512;

std::vector<const Facts*> facts_of(std::span<const Symbol> symbols) {
  std::vector<const Facts*> facts;
  for (const Symbol& symbol : symbols) facts.push_back(symbol.facts.get());
  return facts;
}

// A value that is in no register goes into the step itself.
void add_operand(const Traced* value, std::vector<HostOperand>& operands,
                 std::vector<Symbol>& symbols) {
  const bool in_register = value != nullptr && value->is_in_register && !value->facts().known;
  operands.push_back({in_register ? *value->host_register : -1});
  symbols.push_back(value == nullptr || in_register ? Symbol{} : value->symbol);
}

}  // namespace

TraceBuilder::TraceBuilder(const TraceSetup& setup, const CpuResources& cpu, BindingTable bindings,
                           bool may_block, TraceWriter& writer)
    : setup_(setup),
      cpu_(cpu),
      may_block_(may_block),
      writer_(writer),
      registers_(bindings.inputs),
      bindings_(bindings.size()),
      segment_(setup.segments, bindings_) {}

Symbol TraceBuilder::add_symbol(std::shared_ptr<const Facts> facts) {
  return {is_too_long_ ? -1 : program_.symbols++, std::move(facts)};
}

void TraceBuilder::add_instruction(ShapeProgram::Instruction instruction) {
  is_too_long_ |= program_.instructions.size() == kMaxInstructions;
  if (is_too_long_) return program_.instructions.clear();
  program_.instructions.push_back(std::move(instruction));
  program_.bytes += kBytesPerInstruction;
}

std::shared_ptr<Traced> TraceBuilder::add_input(const Facts& facts, bool on_device, bool is_state) {
  const int position = static_cast<int>(program_.inputs.size());
  auto value = std::make_shared<Traced>();
  value->symbol = program_.inputs.emplace_back(add_symbol(std::make_shared<Facts>(facts)));
  if (on_device) {
    value->buffer = std::make_shared<Buffer>(
        Buffer{{.bytes = facts.capacity_bytes(), .home = Home::kBound, .binding = position},
               {value->symbol},
               is_state,
               is_state});
  } else {
    value->host_register = std::make_shared<int>(position);
    value->is_in_register = true;
  }
  return value;
}

std::shared_ptr<Traced> TraceBuilder::add_constant(const Value& value) {
  auto constant = std::make_shared<Traced>();
  constant->symbol.facts = std::make_shared<Facts>(facts_about(value, Origin::kConstant));
  return constant;
}

std::shared_ptr<Traced> TraceBuilder::add_data(const Value& value) {
  auto data = std::make_shared<Traced>();
  data->symbol.facts = std::make_shared<Facts>(facts_about(value, Origin::kData));
  runner().set_value(register_of(*data), value);
  data->is_in_register = true;
  return data;
}

int TraceBuilder::register_of(Traced& value) {
  if (!value.host_register) value.host_register = registers_.take();
  return *value.host_register;
}

std::shared_ptr<const Call> TraceBuilder::call(std::shared_ptr<const Step> step, CallTerms terms,
                                               TracedOperands operands) {
  auto call = std::make_shared<Call>(Call{std::move(step), std::move(terms)});
  for (const Traced* operand : operands)
    call->operands.push_back(operand != nullptr ? operand->symbol : Symbol{});
  call->kin = call->number = is_too_long_ ? -1 : program_.calls++;
  const std::vector<const Facts*> facts = facts_of(call->operands);

  const int operation = call->step ? call->step->operation : -1;
  std::deque<std::shared_ptr<const Call>>& recent = recent_calls_[operation];
  const auto equal = std::ranges::find_if(recent, [&](const std::shared_ptr<const Call>& other) {
    return other->terms == call->terms && serves(*other->outcome, facts_of(other->operands), facts);
  });
  if (equal != recent.end()) {
    call->outcome = (*equal)->outcome;
    call->kin = (*equal)->kin;
  } else {
    call->outcome = std::make_shared<Outcome>(
        evaluate_call(call->step.get(), call->terms, facts, setup_.segments.limits, cpu_));
    for (const Facts& result : call->outcome->results)
      if (result.known && result.kind == ValueKind::kTensor)
        program_.bytes += result.capacity_bytes();
    if (operation >= 0) recent.push_front(call);
    if (recent.size() > kMaxRecentCalls) recent.pop_back();
  }
  call->first_result = program_.symbols;
  if (!is_too_long_) program_.symbols += static_cast<int>(call->outcome->results.size());
  add_instruction(call);
  return call;
}

std::shared_ptr<const Call> TraceBuilder::share_count(std::shared_ptr<const Call> sum,
                                                      TracedOperands operands) {
  for (const std::shared_ptr<const Call>& earlier : sums_) {
    const SumComparison sums{earlier, sum};
    add_instruction(sums);
    if (!sums.are_equal({})) continue;
    CallTerms terms = sum->terms;
    terms.shared_count = earlier->terms.first_count;
    return call(sum->step, std::move(terms), operands);
  }
  return sums_.emplace_back(std::move(sum));
}

TracedResults TraceBuilder::accept(const std::shared_ptr<const Call>& call, TracedOperands operands,
                                   const Node* node, OpenSegment::Order order) {
  const Outcome& outcome = *call->outcome;
  std::vector<std::shared_ptr<Buffer>> buffers(outcome.results.size());
  if (call->terms.action != Action::kFold) {
    for (std::size_t i = 0; i < operands.size(); ++i)
      if (outcome.on_device[i]) put_on_device(*operands[i]);
    buffers = segment_.add(
        call, operands,
        node != nullptr ? NodeName{node->name.c_str(), node->op.c_str()} : NodeName{}, order);
  }
  TracedResults results;
  for (int i = 0; i < std::ssize(buffers); ++i) {
    Traced& result = *results.emplace_back(std::make_shared<Traced>());
    result.symbol = {call->first_result + i, {call->outcome, &outcome.results[i]}};
    result.buffer = std::move(buffers[i]);
    if (result.facts().involves_counts()) unresolved_.push_back(results.back());
  }
  if (call->step && runner().wants_stand_ins()) stand_in(*call, operands, results);
  return results;
}

std::shared_ptr<Traced> TraceBuilder::apply(CallTerms terms, Traced& operand,
                                            OpenSegment::Order order) {
  Traced* const operands[] = {&operand};
  return accept(call(nullptr, std::move(terms), operands), operands, nullptr, order).front();
}

void TraceBuilder::stand_in(const Call& call, TracedOperands operands,
                            const TracedResults& results) {
  if (std::ranges::all_of(results, &Traced::is_on_host)) return;
  add_releases();
  CpuStep step{call.step, call.step->node};
  for (Traced* operand : operands)
    step.inputs.push_back(operand == nullptr       ? HostOperand{}
                          : operand->facts().known ? HostOperand{-1, operand->facts().known}
                                                   : HostOperand{register_of(*operand)});
  for (const std::shared_ptr<Traced>& result : results)
    step.outputs.push_back(register_of(*result));
  runner().compute_stand_ins(step, call.outcome->results);
}

void TraceBuilder::put_on_device(Traced& value) {
  if (value.buffer) return;
  const Facts& facts = value.facts();
  if (facts.sizes) {
    value.buffer = apply({Action::kWriteSizes}, value)->buffer;
    return;
  }
  BufferSpec spec{.bytes = facts.capacity_bytes(), .name = value.name};
  if (!facts.known) {
    spec.host_register = *value.host_register;
    segment_.keep(value.host_register);
  } else if (const auto weight = setup_.weights.find({facts.known->tensor().data(), spec.bytes});
             weight != setup_.weights.end() && value.symbol.number < 0) {
    spec.home = Home::kWeight;
    spec.memory = weight->second;
  } else {
    spec.contents = facts.known->tensor();
  }
  value.buffer = std::make_shared<Buffer>(Buffer{std::move(spec), {value.symbol}, !facts.known});
}

TracedResults TraceBuilder::run_on_cpu(std::shared_ptr<const Step> step, const Node& owner,
                                       TracedOperands operands) {
  add_releases();
  auto from = std::make_shared<HostTemplate<CpuStep>>();
  CpuStep& work = from->step = {.owner = &owner, .overtakes_checks = segment_.has_checks()};
  for (int i = 0; i < std::ssize(operands); ++i) {
    add_operand(operands[i], work.inputs, from->values);
    // An upload that is still to come holds the register too.
    if (i < 32 && work.inputs[i].host_register >= 0 && operands[i]->is_sole() &&
        operands[i]->host_register.use_count() == 1)
      work.overwritable |= step->sole_last_inputs & uint32_t{1} << i;
  }
  TracedResults results;
  std::vector<Traced*> wanted;
  std::vector<int> registers;
  for (const ValueId id : step->node->outputs) {
    Traced& result = *results.emplace_back(std::make_shared<Traced>());
    work.outputs.push_back(id == kNoValue ? -1 : register_of(result));
    if (id == kNoValue) continue;
    result.is_in_register = true;
    wanted.push_back(&result);
    registers.push_back(work.outputs.back());
  }
  work.step = std::move(step);
  add_instruction(from);
  writer_.add(instantiate(*from, {}));
  observe(Guard::Kind::kOutlines, std::move(registers), wanted);
  return results;
}

bool TraceBuilder::ask(const Traced& value, Requirement::Property property, int64_t elements) {
  const Requirement requirement{value.symbol, property, elements};
  if (value.symbol.number >= 0) add_instruction(requirement);
  return requirement.is_met_by(value.facts());
}

void TraceBuilder::expect_may_block(std::string_view reason) const {
  if (!may_block_) throw invalid("the run would have to block, because {}", reason);
}

void TraceBuilder::add_releases() {
  const Release release{registers_.take_released(), bindings_.take_released()};
  if (release.registers.empty() && release.bindings.empty()) return;
  add_instruction(release);
  writer_.add(release);
}

void TraceBuilder::add_readbacks(TracedOperands values) {
  for (Traced* value : values) {
    if (value->is_on_host()) continue;
    const bool may_pack = !value->facts().sizes && !is_known(value->facts().shape);
    const std::shared_ptr<Traced> packed = may_pack ? apply({Action::kPack}, *value) : nullptr;
    segment_.add_readback(packed ? *packed : *value, register_of(*value), value->name);
    value->is_in_register = true;
  }
}

void TraceBuilder::close_segment(bool last, FunctionRef<void(SegmentTemplate&)> describe) {
  const auto [segment, leases] = segment_.close(last);
  sums_.clear();
  describe(*segment);
  add_releases();
  add_instruction(segment);
  writer_.add(instantiate(*segment, {}, setup_.segments.limits));
}

void TraceBuilder::wait(TracedOperands values, const Node* waiter, std::string_view reason) {
  expect_may_block(reason);
  std::vector<Traced*> tensors;
  std::ranges::copy_if(values, std::back_inserter(tensors),
                       [](const Traced* value) { return !value->facts().sizes; });
  add_readbacks(tensors);
  // Sizes are about to be known, so their buffers need not last.
  for (const std::weak_ptr<Traced>& tracked : unresolved_)
    if (const std::shared_ptr<Traced> value = tracked.lock(); value && value->facts().sizes)
      value->buffer = nullptr;
  close_segment(false, [&](SegmentTemplate& segment) {
    segment.waiter = waiter;
    segment.wait_reason = reason;
  });
  resolve_counts();
}

void TraceBuilder::resolve_counts() {
  std::vector<Traced*> values;
  std::set<int> counts;
  for (const std::weak_ptr<Traced>& tracked : std::exchange(unresolved_, {})) {
    if (tracked.expired()) continue;
    const Facts& facts = values.emplace_back(tracked.lock().get())->facts();
    for (const Dim& dim : facts.sizes ? *facts.sizes : facts.shape) counts.insert(dim.count);
  }
  counts.erase(Dim::kNoCount);
  observe(Guard::Kind::kCounts, {counts.begin(), counts.end()}, values);
}

void TraceBuilder::learn(TracedOperands values) {
  std::vector<Traced*> unknown;
  std::vector<int> registers;
  for (Traced* value : values) {
    if (value->facts().known || std::ranges::count(unknown, value) > 0) continue;
    unknown.push_back(value);
    registers.push_back(*value->host_register);
    program_.bytes += value->facts().capacity_bytes();
  }
  observe(Guard::Kind::kElements, std::move(registers), unknown);
}

void TraceBuilder::observe(Guard::Kind kind, std::vector<int> items, TracedOperands values) {
  if (values.empty()) return;
  const auto observation = std::make_shared<Observation>(Observation{kind, std::move(items)});
  if (kind != Guard::Kind::kOutlines)
    for (const Traced* value : values) observation->before.push_back(value->symbol);
  std::vector<Facts> found = observation->findings(writer_.add_guard(kind, observation->items), {});
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i]->symbol =
        observation->after.emplace_back(add_symbol(std::make_shared<Facts>(std::move(found[i]))));
  add_instruction(observation);
}

std::shared_ptr<const ShapeProgram> TraceBuilder::finish(TracedOperands outputs, bool delivered,
                                                         int64_t gpu_nodes) {
  if (!delivered) add_readbacks(outputs);
  if (delivered || !segment_.is_empty()) {
    close_segment(true, [&](SegmentTemplate& segment) {
      segment.wait_reason = "the outputs are needed";
      if (!delivered) return;
      segment.deliveries.emplace();
      for (const Traced* output : outputs) segment.deliveries->push_back(output->symbol);
    });
  }
  auto from = std::make_shared<HostTemplate<Finish>>();
  from->step.gpu_nodes = gpu_nodes;
  if (!delivered)
    for (const Traced* output : outputs) add_operand(output, from->step.outputs, from->values);
  add_instruction(from);
  writer_.add(instantiate(*from, {}));
  return is_too_long_ ? nullptr : std::make_shared<ShapeProgram>(std::move(program_));
}

}  // namespace winnow
