#include <algorithm>

#include "backend/executor/control_flow.h"
#include "backend/executor/stack_trips.h"
#include "core/elements.h"

namespace winnow {
namespace {

constexpr int kFirstUnbatchedOpset = 9;

// The tensor at one position of an axis, without that axis.
Slot take(const Slot& slot, int axis, int64_t position, HostPool& memory) {
  const Tensor& tensor = slot.host->tensor();
  Extents extents = tensor.extents();
  const int64_t length = extents[axis];
  extents.erase(extents.begin() + axis);
  const int64_t outer = element_count(std::span(extents).first(axis));
  const int64_t inner = element_count(std::span(extents).subspan(axis));
  Tensor piece = memory.allocate(tensor.type(), extents);
  for (int64_t row = 0; row < outer && inner > 0; ++row)
    copy_elements(tensor, (row * length + position) * inner, piece, row * inner, inner);
  return {.host = piece, .varies = slot.varies};
}

int64_t entry(const Node& node, std::string_view attribute, std::size_t i) {
  const std::vector<int64_t>& list = node.integers(attribute);
  return i < list.size() ? list[i] : 0;
}

// The length that all of `slots` have along the axis that `axis_of` gives for each.
int64_t common_length(std::span<const Slot> slots, FunctionRef<int(std::size_t)> axis_of) {
  const int64_t length = slots[0].host->tensor().extents()[axis_of(0)];
  for (std::size_t i = 1; i < slots.size(); ++i)
    if (const int64_t other = slots[i].host->tensor().extents()[axis_of(i)]; other != length)
      throw invalid("its inputs have lengths {} and {} along the scanned axis", length, other);
  return length;
}

class Scanner {
 public:
  Scanner(const Step& step, Interpreter& interpreter, int64_t state_count)
      : step_(step), interpreter_(interpreter), body_(step.body("body")), states_(state_count) {
    if (std::ssize(body_.graph->outputs) < states_)
      throw error<InvalidModel>("its body does not give its {} states", states_);
  }

  // `inputs` are the states and then the sequences. Trips past `limit` give zeros.
  std::vector<Slot> scan(std::vector<Slot> inputs, std::optional<int64_t> limit) {
    const Node& node = *step_.node;
    const std::span<const Slot> sequences = std::span(inputs).subspan(states_);
    const auto axis_of = [&](std::size_t i) {
      return normalize_axis(entry(node, "scan_input_axes", i), sequences[i].host->tensor().rank());
    };
    const int64_t length = common_length(sequences, axis_of);
    const int64_t trips = limit.value_or(length);
    if (trips < 0 || trips > length)
      throw invalid("sequence length {} is outside [0, {}]", trips, length);
    const char* directions = node.has("directions") ? "directions" : "scan_input_directions";

    std::vector<Slot> state(inputs.begin(), inputs.begin() + states_);
    std::vector<std::vector<Slot>> results(body_.graph->outputs.size() - states_);
    for (int64_t trip = 0; trip < trips; ++trip) {
      interpreter_.cpu().check_cancelled();
      for (std::size_t i = 0; i < sequences.size(); ++i)
        state.push_back(take(sequences[i], axis_of(i),
                             entry(node, directions, i) != 0 ? trips - 1 - trip : trip, memory()));
      state = interpreter_.call(body_, std::move(state));
      for (std::size_t i = 0; i < results.size(); ++i)
        results[i].push_back(std::move(state[states_ + i]));
      state.resize(states_);
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (entry(node, "scan_output_directions", i) != 0)
        std::reverse(results[i].begin(), results[i].end());
      state.push_back(stack(results[i], states_ + i, entry(node, "scan_output_axes", i)));
      if (trips < length) state.back() = pad_with_zeros(state.back(), length);
    }
    return state;
  }

  // Scan-8: every input has a leading batch axis, and each item may have a length of its own.
  std::vector<Slot> scan_batches(const std::vector<Slot>& inputs, const Slot* lengths) {
    const int64_t batches = common_length(
        inputs, [&](std::size_t i) { return normalize_axis(0, inputs[i].host->tensor().rank()); });
    const Extents limits = lengths != nullptr ? to_int64s(lengths->host->tensor()) : Extents{};
    if (lengths != nullptr && std::ssize(limits) != batches)
      throw invalid("it has {} sequence lengths for a batch of {}", limits.size(), batches);

    std::vector<std::vector<Slot>> results(body_.graph->outputs.size());
    for (int64_t batch = 0; batch < batches; ++batch) {
      std::vector<Slot> item;
      for (const Slot& input : inputs) item.push_back(take(input, 0, batch, memory()));
      item =
          scan(std::move(item), lengths != nullptr ? std::optional(limits[batch]) : std::nullopt);
      for (std::size_t i = 0; i < results.size(); ++i) results[i].push_back(std::move(item[i]));
    }
    std::vector<Slot> outputs;
    for (std::size_t i = 0; i < results.size(); ++i) outputs.push_back(stack(results[i], i, 0));
    return outputs;
  }

 private:
  HostPool& memory() { return interpreter_.cpu().memory; }

  Slot stack(std::vector<Slot>& trips, std::size_t output, int64_t axis) {
    return stack_trips(trips, body_.graph->outputs[output], axis, step_, interpreter_);
  }

  Slot pad_with_zeros(Slot& slot, int64_t length) {
    Slot* const wanted[] = {&slot};
    interpreter_.fetch(wanted, step_, "it pads its outputs on the host");
    const Tensor& tensor = slot.host->tensor();
    Extents extents = tensor.extents();
    extents[0] = length;
    Tensor padded = memory().allocate(tensor.type(), extents);
    fill_zero(padded);
    copy_elements(tensor, 0, padded, 0, tensor.size());
    return {.host = padded, .varies = slot.varies};
  }

  const Step& step_;
  Interpreter& interpreter_;
  const Block& body_;
  int64_t states_;
};

}  // namespace

void run_scan(const Step& step, Interpreter& interpreter) {
  const Node& node = *step.node;
  const bool batched = node.opset < kFirstUnbatchedOpset;
  std::vector<Slot*> given;
  for (const ValueId id : node.inputs)
    if (id != kNoValue) given.push_back(&interpreter.slot(id));
  const bool has_lengths = batched && node.inputs[0] != kNoValue;
  const std::span<Slot* const> values = std::span(given).subspan(has_lengths ? 1 : 0);
  const int64_t sequences = node.integer("num_scan_inputs");
  if (sequences < 1 || sequences > std::ssize(values))
    throw error<InvalidModel>("num_scan_inputs is {}, with {} inputs", sequences, values.size());

  interpreter.fetch(batched ? given : values.last(sequences), step,
                    "it slices its inputs on the host");
  std::vector<Slot> inputs;
  for (const Slot* value : values) inputs.push_back(*value);

  Scanner scanner(step, interpreter, std::ssize(inputs) - sequences);
  std::vector<Slot> outputs = batched
                                  ? scanner.scan_batches(inputs, has_lengths ? given[0] : nullptr)
                                  : scanner.scan(std::move(inputs), std::nullopt);
  interpreter.set_outputs(step, outputs);
}

}  // namespace winnow
