#include "backend/trace/tracer.h"

#include <algorithm>
#include <limits>

namespace winnow {
namespace {

using Action = CallTerms::Action;
using Property = Requirement::Property;

constexpr int64_t kMaxShapeLength = 8;

// A node, or a helper step of its, with its inputs.
struct Visit {
  std::shared_ptr<const Step> shared;
  const Step& step;
  const Node& owner;
  std::vector<Traced*> operands;

  bool uses_elements(int i) const {
    return operands[i] != nullptr && step.use(i) != InputUse::kShape;
  }
};

class Tracer final : public Delegate {
 public:
  Tracer(const TraceSetup& setup, const TraceRequest& request, TraceWriter& writer)
      : program_(setup.program),
        tuning_(setup.segments.limits.tuning),
        request_(request),
        builder_(setup, request.cpu,
                 {static_cast<int>(request.inputs.size()),
                  request.destinations ? static_cast<int>(request.destinations->size()) : 0},
                 request.may_block, writer),
        interpreter_(program_, frame_, request.cpu, unused_stats_),
        region_is_large_(program_.partition().regions.size()) {
    interpreter_.delegate_to(this);
    interpreter_.observe_with(request.observer);
  }

  std::shared_ptr<const ShapeProgram> trace() {
    const std::vector<std::shared_ptr<Buffer>> state = add_inputs();
    try {
      interpreter_.run(program_.main());
    } catch (const InvalidArgument&) {
      // The CPU would have met an earlier node's bad index first.
      if (request_.may_block && builder_.segment().has_checks() &&
          !builder_.runner().wants_stand_ins())
        builder_.wait({}, nullptr, "");
      throw;
    }
    std::vector<Traced*> outputs;
    for (const ValueId id : program_.model().main.outputs) outputs.push_back(&traced(id));
    if (request_.destinations) {
      for (const Traced* output : outputs) expect_device_tensor(*output);
      deliver_outputs(outputs, *request_.destinations, state, builder_);
    }
    return builder_.finish(outputs, request_.destinations.has_value(), gpu_nodes_);
  }

  void run(const Step& step) override {
    Visit visit{{std::shared_ptr<void>(), &step}, step, *step.node};
    for (const ValueId id : step.node->inputs)
      visit.operands.push_back(id == kNoValue ? nullptr : &traced(id));
    const auto finish = [&](TracedResults results, Place place, std::string_view reason) {
      std::vector<Slot> slots;
      for (std::shared_ptr<Traced>& result : results) slots.push_back({{}, std::move(result)});
      interpreter_.set_outputs(step, slots);
      interpreter_.report(step, place, reason);
    };

    if (std::optional<TracedResults> results = fold(visit)) {
      const bool foreseen = step.placement.place == Place::kHost;
      return finish(std::move(*results), Place::kHost,
                    foreseen ? step.placement.reason : "its inputs are known while planning");
    }
    std::string refusal =
        step.placement.place == Place::kCpu ? step.placement.reason : refusal_of_types(visit);
    if (refusal.empty() && !is_worth_the_gpu(visit))
      refusal = "its region is too small for device `auto` to use the GPU";
    if (std::optional<TracedResults> results =
            refusal.empty() ? record(visit, refusal) : std::nullopt) {
      ++gpu_nodes_;
      return finish(std::move(*results), Place::kCuda, "has a CUDA kernel");
    }
    builder_.expect_may_block("it runs on the CPU: " + refusal);
    finish(run_on_cpu(visit), Place::kCpu, refusal);
  }

  Slot apply(const std::shared_ptr<const Step>& helper, std::span<Slot> inputs,
             const Step& owner) override {
    Visit visit{helper, *helper, *owner.node};
    for (Slot& input : inputs) visit.operands.push_back(&traced(input));
    std::optional<TracedResults> results = fold(visit);
    if (!results && !std::ranges::all_of(visit.operands, &Traced::is_on_host)) {
      std::string refusal = refusal_of_types(visit);
      if (refusal.empty()) results = record(visit, refusal);
    }
    return {{}, (results ? *results : run_on_cpu(visit)).front()};
  }

  Tensor read(Slot& slot, const Step& reader, std::string_view what) override {
    Traced* const value[] = {&traced(slot)};
    if (!value[0]->is_on_host())
      builder_.wait(value, reader.node, fmt::format("it needs its {}", what));
    if (!can_be_known(*value[0])) {
      // The reader refuses it, whatever its elements are.
      const Value outline = value[0]->facts().known_or_outline();
      return {outline.tensor().type(), outline.tensor().extents()};
    }
    builder_.learn(value);
    builder_.ask(*value[0], Property::kSameElements);
    return value[0]->facts().known->tensor();
  }

  Value outline(Slot& slot, const Step& reader) override {
    const Traced& value = traced(slot);
    if (!is_known(value.facts().shape))
      builder_.wait({}, reader.node, "it needs a size that only the device knows");
    builder_.ask(value, Property::kSameShape);
    return value.facts().known_or_outline();
  }

  const Value& reveal(Slot& slot, const Step& reader) override {
    Traced* const value[] = {&traced(slot)};
    if (!value[0]->is_on_host()) builder_.wait(value, reader.node, "its results are compared");
    const std::optional<Value>& known = value[0]->facts().known;
    return known ? *known : builder_.runner().value(*value[0]->host_register);
  }

  void replace(Slot& slot, const Value& value) override {
    slot.traced =
        traced(slot).facts().known ? builder_.add_constant(value) : builder_.add_data(value);
  }

 private:
  // Gives the buffer of each input that is state.
  std::vector<std::shared_ptr<Buffer>> add_inputs() {
    const std::vector<ValueId>& ids = program_.model().main.inputs;
    std::vector<std::shared_ptr<Buffer>> state(ids.size());
    for (int i = 0; i < std::ssize(ids); ++i) {
      const bool is_state =
          request_.destinations &&
          std::ranges::count(*request_.destinations, i, &Destination::replaces_input);
      std::shared_ptr<Traced>& input = frame_.slots[ids[i]].traced;
      input = builder_.add_input(request_.inputs[i],
                                 !request_.on_device.empty() && request_.on_device[i], is_state);
      if (is_state) state[i] = input->buffer;
    }
    return state;
  }

  // What the interpreter has put in a slot by itself is a constant.
  Traced& traced(Slot& slot) {
    if (!slot.traced) slot.traced = builder_.add_constant(*slot.host);
    return *slot.traced;
  }

  Traced& traced(ValueId id) {
    Traced& value = traced(interpreter_.slot(id));
    value.name = program_.name(id);
    return value;
  }

  static bool can_be_known(const Traced& value) {
    return value.facts().kind == ValueKind::kTensor && value.facts().type != DType::kString;
  }

  static void expect_device_tensor(const Traced& output) {
    if (!can_be_known(output))
      throw invalid("output '{}' ({}) cannot be on the GPU: use run()", output.name,
                    describe(output.facts().known_or_outline()));
  }

  std::optional<TracedResults> fold(const Visit& visit) {
    const Step& step = visit.step;
    // The devices may round such a node differently, so its place must not follow its size.
    const bool stays_put = !step.placement.is_exact;
    if (step.definition->random || (stays_put && step.placement.place == Place::kCuda))
      return std::nullopt;
    for (int i = 0; i < std::ssize(visit.operands); ++i)
      if (visit.uses_elements(i) && !visit.operands[i]->facts().known &&
          !visit.operands[i]->facts().sizes)
        return std::nullopt;
    // Work on a large tensor is done faster on the GPU than its result is uploaded.
    const int64_t max_bytes = step.definition->cuda == nullptr || stays_put
                                  ? std::numeric_limits<int64_t>::max()
                                  : tuning_["max_host_bytes"];
    const auto call = builder_.call(visit.shared, {Action::kFold, max_bytes}, visit.operands);
    if (call->outcome->kind != Outcome::Kind::kDone) return std::nullopt;
    return builder_.accept(call, visit.operands, &visit.owner);
  }

  // The partitioner goes by inferred types, which can be missing, and did not ask about the nodes
  // that it left to the host.
  std::string refusal_of_types(const Visit& visit) const {
    const OpDef& definition = *visit.step.definition;
    std::string refusal;
    const auto ask = [&](ValueKind kind, DType type) {
      if (refusal.empty()) refusal = gpu_refusal(definition, kind, type);
    };
    if (visit.step.node == &visit.owner)
      for (const ValueId id : visit.owner.outputs)
        if (id != kNoValue)
          ask(program_.model().values[id].type.kind, program_.model().values[id].type.element);
    for (int i = 0; i < std::ssize(visit.operands); ++i) {
      if (!visit.uses_elements(i)) continue;
      const Facts& facts = visit.operands[i]->facts();
      if (facts.kind != ValueKind::kTensor) return "only tensors go to the GPU";
      if (visit.step.use(i) == InputUse::kData || facts.type == DType::kString)
        ask(facts.kind, facts.type);
    }
    return refusal;
  }

  bool is_worth_the_gpu(const Visit& visit) {
    const int index = visit.step.placement.region;
    if (!request_.by_size || index < 0 || !program_.partition().regions[index].is_exact)
      return true;
    const int64_t least = tuning_["auto_min_elements"];
    const auto is_large = [&](const Traced* value) {
      return value != nullptr &&
             (!value->is_on_host() || builder_.ask(*value, Property::kHasElements, least));
    };
    std::optional<bool>& verdict = region_is_large_[index];
    if (!verdict) {
      verdict = std::ranges::any_of(program_.partition().regions[index].inputs, [&](ValueId id) {
        return (program_.constant(id) != nullptr || interpreter_.peek(id) != nullptr) &&
               is_large(&traced(id));
      });
    }
    // Some of the region's inputs are computed only after its first node.
    verdict = *verdict || std::ranges::any_of(visit.operands, is_large);
    return *verdict;
  }

  CallTerms terms_for_recording(const Visit& visit) {
    CallTerms terms{.action = Action::kRecord, .first_count = builder_.segment().next_count()};
    const std::vector<Traced*>& operands = visit.operands;
    for (int i = 0; i < std::ssize(operands); ++i) {
      const Traced* value = operands[i];
      CallTerms::Operand& operand = terms.operands.emplace_back(CallTerms::Operand{i});
      if (value == nullptr) continue;
      const Buffer* buffer = value->buffer.get();
      operand.same_buffer_as = static_cast<int>(
          std::ranges::find_if(operands,
                               [&](const Traced* other) {
                                 return other == value || (buffer != nullptr && other != nullptr &&
                                                           other->buffer.get() == buffer);
                               }) -
          operands.begin());
      operand.is_state = buffer != nullptr && buffer->is_state;
      // The list of state holds a buffer too, which is no sign that another value still reads it.
      operand.overwritable =
          i < 32 && (visit.step.sole_last_inputs >> i & 1) != 0 && value->is_sole() &&
          (buffer == nullptr
               ? !value->facts().known
               : buffer->writable && value->buffer.use_count() == 1 + int{buffer->is_state});
    }
    return terms;
  }

  // Gives nothing where the op declines, and then sets `refusal`.
  std::optional<TracedResults> record(const Visit& visit, std::string& refusal) {
    if (builder_.segment().is_full())
      builder_.wait({}, &visit.owner, "the recorded work has grown long");
    for (bool has_counts = true;;) {
      const auto call = builder_.call(visit.shared, terms_for_recording(visit), visit.operands);
      const Outcome& outcome = *call->outcome;
      if (outcome.kind == Outcome::Kind::kDone)
        return builder_.accept(
            outcome.addends.empty() ? call : builder_.share_count(call, visit.operands),
            visit.operands, &visit.owner);
      if (outcome.kind == Outcome::Kind::kRefused || (outcome.needed < 0 && !has_counts)) {
        refusal = outcome.reason.empty() ? "its CUDA kernel cannot express the output's size"
                                         : outcome.reason;
        return std::nullopt;
      }
      if (outcome.needed >= 0 && visit.operands[outcome.needed]->is_on_host()) {
        builder_.learn({&visit.operands[outcome.needed], 1});
      } else {
        read_back_parameters(visit, outcome.needed);
        has_counts = false;
      }
    }
  }

  // A model that needs one size from the device soon needs others that follow from it, or from its
  // neighbours. So all come back in one wait, and arithmetic on them is folded from then on.
  void read_back_parameters(const Visit& visit, int needed) {
    std::vector<Traced*> values;
    for (ValueId id = 0; id < std::ssize(frame_.slots); ++id)
      if (frame_.slots[id].traced && may_be_a_shape(traced(id))) values.push_back(&traced(id));
    for (int i = 0; i < std::ssize(visit.operands); ++i)
      if (i == needed || (visit.operands[i] != nullptr && visit.step.use(i) == InputUse::kHost))
        values.push_back(visit.operands[i]);
    builder_.wait(values, &visit.owner,
                  needed < 0
                      ? "it needs a size that only the device knows"
                      : fmt::format("it needs the value of '{}'", visit.operands[needed]->name));
    builder_.learn(values);
  }

  bool may_be_a_shape(const Traced& value) {
    const Facts& facts = value.facts();
    return !value.is_on_host() && (facts.type == DType::kInt64 || facts.type == DType::kInt32) &&
           facts.shape.size() <= 1 && !facts.involves_counts() &&
           !builder_.ask(value, Property::kHasElements, kMaxShapeLength + 1) &&
           builder_.runner().can_read_back(value.host_register ? *value.host_register : -1);
  }

  TracedResults run_on_cpu(const Visit& visit) {
    std::vector<Traced*> missing;
    bool needs_counts = false;
    for (int i = 0; i < std::ssize(visit.operands); ++i) {
      Traced* const operand = visit.operands[i];
      if (operand == nullptr || operand->is_on_host()) continue;
      if (visit.uses_elements(i)) missing.push_back(operand);
      needs_counts |= !is_known(operand->facts().shape);
    }
    if (needs_counts || !missing.empty())
      builder_.wait(missing, &visit.owner, "it runs on the CPU");
    return builder_.run_on_cpu(visit.shared, visit.owner, visit.operands);
  }

  const Program& program_;
  const TuningValues& tuning_;
  const TraceRequest& request_;
  TraceBuilder builder_;
  Frame frame_;
  RunStats unused_stats_;
  Interpreter interpreter_;
  std::vector<std::optional<bool>> region_is_large_;
  int64_t gpu_nodes_ = 0;
};

}  // namespace

std::shared_ptr<const ShapeProgram> trace_run(const TraceSetup& setup, const TraceRequest& request,
                                              TraceWriter& writer) {
  return Tracer(setup, request, writer).trace();
}

}  // namespace winnow
