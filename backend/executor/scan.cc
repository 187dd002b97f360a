#include <algorithm>

#include "backend/executor/control_flow.h"
#include "backend/executor/empty_stack.h"
#include "backend/executor/helper_step.h"
#include "backend/executor/trip_stack.h"
#include "core/elements.h"

namespace winnow {
namespace {

constexpr int kFirstUnbatchedOpset = 9;

int64_t entry(const Node& node, std::string_view attribute, std::size_t i) {
  const std::vector<int64_t>& list = node.integers(attribute);
  return i < list.size() ? list[i] : 0;
}

// A tensor that is read one position of an axis at a time.
class Sliced {
 public:
  Sliced(Slot slot, int64_t axis, const Step& owner, Interpreter& interpreter)
      : slot_(std::move(slot)), owner_(owner), interpreter_(interpreter) {
    const Value outline = interpreter.outline(slot_, owner);
    slice_ = {outline.tensor().type(), outline.tensor().extents()};
    const int at = normalize_axis(axis, std::ssize(slice_.extents));
    length_ = slice_.extents[at];
    slice_.extents.erase(slice_.extents.begin() + at);
    gather_ = make_helper_step(Registry::builtin().definitions("", "Gather").back(), 2,
                               {{"axis", int64_t{at}}});
  }

  int64_t length() const { return length_; }
  Value sample() const { return Tensor(slice_.type, slice_.extents, nullptr); }

  Slot at(int64_t position) const {
    Slot inputs[] = {slot_, {Tensor::of<int64_t>({}, {position})}};
    return interpreter_.apply(gather_, inputs, owner_);
  }

 private:
  Slot slot_;
  const Step& owner_;
  Interpreter& interpreter_;
  TensorType slice_;
  int64_t length_;
  std::shared_ptr<const Step> gather_;
};

int64_t common_length(std::span<const Sliced> inputs) {
  for (const Sliced& input : inputs)
    if (input.length() != inputs[0].length())
      throw invalid("its inputs have lengths {} and {} along the scanned axis", inputs[0].length(),
                    input.length());
  return inputs[0].length();
}

class Scanner {
 public:
  Scanner(const Step& step, Interpreter& interpreter, std::size_t state_count)
      : step_(step), interpreter_(interpreter), body_(step.body("body")), states_(state_count) {
    if (body_.graph->outputs.size() < states_)
      throw error<InvalidModel>("its body does not give its {} states", states_);
  }

  // `inputs` are the states and then the sequences. Trips past `limit` give zeros.
  std::vector<Slot> scan(std::vector<Slot> inputs, std::optional<int64_t> limit) {
    const Node& node = *step_.node;
    std::vector<Sliced> sequences;
    for (std::size_t i = states_; i < inputs.size(); ++i)
      sequences.emplace_back(inputs[i], entry(node, "scan_input_axes", i - states_), step_,
                             interpreter_);
    const int64_t length = common_length(sequences);
    const int64_t trips = limit.value_or(length);
    if (trips < 0 || trips > length)
      throw invalid("sequence length {} is outside [0, {}]", trips, length);
    const char* directions = node.has("directions") ? "directions" : "scan_input_directions";

    std::vector<Slot> state = std::move(inputs);
    state.resize(states_);
    std::vector<TripStack> results;
    for (std::size_t i = 0; i < body_.graph->outputs.size() - states_; ++i)
      results.emplace_back(step_, interpreter_, entry(node, "scan_output_axes", i),
                           entry(node, "scan_output_directions", i) != 0);
    std::vector<TensorType> types;
    if (trips == 0 && !results.empty()) types = foresee(state, sequences);

    for (int64_t trip = 0; trip < trips; ++trip) {
      interpreter_.cpu().check_cancelled();
      for (std::size_t i = 0; i < sequences.size(); ++i)
        state.push_back(sequences[i].at(entry(node, directions, i) != 0 ? trips - 1 - trip : trip));
      state = interpreter_.call(body_, std::move(state));
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (trip == 0 && trips < length) types.push_back(type_of(state[states_ + i]));
        results[i].push(std::move(state[states_ + i]));
      }
      state.resize(states_);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (trips < length) pad_with_zeros(results[i], types[i], length - trips);
      state.push_back(length == 0 ? Slot{empty_stack(types[i], entry(node, "scan_output_axes", i))}
                                  : results[i].finish());
    }
    return state;
  }

  // Scan-8: every input has a leading batch axis, and each item may have a length of its own.
  std::vector<Slot> scan_batches(const std::vector<Slot>& inputs, Slot* lengths) {
    std::vector<Sliced> batched;
    for (const Slot& input : inputs) batched.emplace_back(input, 0, step_, interpreter_);
    const int64_t batches = common_length(batched);
    const Extents limits = lengths != nullptr
                               ? to_int64s(interpreter_.read(*lengths, step_, "sequence lengths"))
                               : Extents{};
    if (lengths != nullptr && std::ssize(limits) != batches)
      throw invalid("it has {} sequence lengths for a batch of {}", limits.size(), batches);
    if (batches == 0) return scan_no_batch(batched, inputs);

    std::vector<TripStack> results(body_.graph->outputs.size(), {step_, interpreter_, 0});
    for (int64_t batch = 0; batch < batches; ++batch) {
      std::vector<Slot> item;
      for (const Sliced& input : batched) item.push_back(input.at(batch));
      item =
          scan(std::move(item), lengths != nullptr ? std::optional(limits[batch]) : std::nullopt);
      for (std::size_t i = 0; i < results.size(); ++i) results[i].push(std::move(item[i]));
    }
    std::vector<Slot> outputs;
    for (TripStack& result : results) outputs.push_back(result.finish());
    return outputs;
  }

 private:
  TensorType type_of(Slot& slot) {
    const Value outline = interpreter_.outline(slot, step_);
    return {outline.tensor().type(), outline.tensor().extents()};
  }

  std::vector<TensorType> foresee(std::span<Slot> state, std::span<const Sliced> sequences) {
    std::vector<Value> samples;
    for (Slot& slot : state) samples.push_back(sample_of(slot, step_, interpreter_));
    for (const Sliced& sequence : sequences) samples.push_back(sequence.sample());
    return foresee_trip(step_, std::move(samples), states_, interpreter_);
  }

  std::vector<Slot> scan_no_batch(std::span<const Sliced> batched, std::vector<Slot> inputs) {
    std::vector<Value> samples;
    int64_t length = 0;
    for (const Sliced& input : batched) {
      const Tensor item = input.sample().tensor();
      Extents extents = item.extents();
      if (samples.size() >= states_) {
        length = extents[normalize_axis(0, item.rank())];
        extents.erase(extents.begin());
      }
      samples.emplace_back(Tensor(item.type(), extents, nullptr));
    }
    inputs.resize(states_);
    for (TensorType& trip : foresee_trip(step_, std::move(samples), states_, interpreter_)) {
      trip.extents.insert(trip.extents.begin(), length);
      inputs.push_back({empty_stack(trip, 0)});
    }
    return inputs;
  }

  void pad_with_zeros(TripStack& stack, const TensorType& type, int64_t trips) {
    Tensor zeros = interpreter_.cpu().memory.allocate(type.type, type.extents);
    fill_zero(zeros);
    for (int64_t trip = 0; trip < trips; ++trip) stack.push({zeros});
  }

  const Step& step_;
  Interpreter& interpreter_;
  const Block& body_;
  std::size_t states_;
};

}  // namespace

void run_scan(const Step& step, Interpreter& interpreter) {
  const Node& node = *step.node;
  const bool batched = node.opset < kFirstUnbatchedOpset;
  const bool has_lengths = batched && node.inputs[0] != kNoValue;
  std::vector<Slot> inputs;
  for (const ValueId id : std::span(node.inputs).subspan(has_lengths ? 1 : 0))
    if (id != kNoValue) inputs.push_back(interpreter.slot(id));
  const int64_t sequences = node.integer("num_scan_inputs");
  if (sequences < 1 || sequences > std::ssize(inputs))
    throw error<InvalidModel>("num_scan_inputs is {}, with {} inputs", sequences, inputs.size());

  Scanner scanner(step, interpreter, inputs.size() - sequences);
  Slot* const lengths = has_lengths ? &interpreter.slot(node.inputs[0]) : nullptr;
  std::vector<Slot> outputs = batched ? scanner.scan_batches(inputs, lengths)
                                      : scanner.scan(std::move(inputs), std::nullopt);
  interpreter.set_outputs(step, outputs);
}

}  // namespace winnow
