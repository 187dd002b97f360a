#include "backend/executor/control_flow.h"

#include <limits>

#include "backend/executor/empty_stack.h"
#include "backend/executor/trip_stack.h"
#include "core/elements.h"

namespace winnow {
namespace {

int64_t read_scalar(Slot& slot, std::string_view what, const Step& step, Interpreter& interpreter) {
  const Tensor tensor = interpreter.read(slot, step, what);
  if (tensor.size() != 1)
    throw invalid("its {} must hold one element, but has shape {}", what,
                  to_string(tensor.extents()));
  return to_int64s(tensor).front();
}

void run_if(const Step& step, Interpreter& interpreter) {
  Slot& condition = interpreter.slot(step.node->inputs[0]);
  const bool holds = read_scalar(condition, "condition", step, interpreter) != 0;
  std::vector<Slot> outputs =
      interpreter.call(step.body(holds ? "then_branch" : "else_branch"), {});
  interpreter.set_outputs(step, outputs);
}

// Rank 0, unless the body declares shape [1].
Extents scalar_extents(const Model& model, ValueId input) {
  const auto& declared = model.values[input].type.shape;
  return declared && declared->size() == 1 ? Extents{1} : Extents{};
}

void run_loop(const Step& step, Interpreter& interpreter) {
  constexpr int kTrips = 0, kCondition = 1, kFirstCarried = 2;
  const Node& node = *step.node;
  const Block& body = step.body("body");
  const Model& model = interpreter.program().model();
  const auto given = [&](int i) {
    return i < std::ssize(node.inputs) && node.inputs[i] != kNoValue;
  };
  const int64_t carried = std::max<int64_t>(std::ssize(node.inputs) - kFirstCarried, 0);
  const int64_t scanned = std::ssize(body.graph->outputs) - 1 - carried;
  if (scanned < 0 || std::ssize(body.graph->inputs) != kFirstCarried + carried)
    throw error<InvalidModel>("its body does not fit its {} carried values", carried);

  const int64_t max_trips = given(kTrips) ? read_scalar(interpreter.slot(node.inputs[kTrips]),
                                                        "trip count", step, interpreter)
                                          : std::numeric_limits<int64_t>::max();

  // The body's outputs: the condition, then the carried values.
  std::vector<Slot> state;
  const Tensor go_on = Tensor::of<bool>(scalar_extents(model, body.graph->inputs[1]), {true});
  state.push_back(given(kCondition) ? interpreter.slot(node.inputs[kCondition]) : Slot{go_on});
  for (int i = kFirstCarried; i < std::ssize(node.inputs); ++i) {
    if (!given(i)) throw error<InvalidModel>("input {} is missing", i);
    state.push_back(interpreter.slot(node.inputs[i]));
  }

  const auto trip_number = [extents = scalar_extents(model, body.graph->inputs[0])](int64_t trip) {
    return Tensor::of<int64_t>(extents, {trip});
  };
  std::vector<TripStack> stacks(scanned, {step, interpreter, 0});
  for (int64_t trip = 0; trip < max_trips; ++trip) {
    interpreter.cpu().check_cancelled();
    // Even with no condition input, as in ONNX Runtime: exporters write `break` so.
    if (read_scalar(state[0], "condition", step, interpreter) == 0) break;
    state.insert(state.begin(), Slot{trip_number(trip)});
    state = interpreter.call(body, std::move(state));
    for (int64_t i = 0; i < scanned; ++i) stacks[i].push(std::move(state[1 + carried + i]));
    state.resize(1 + carried);
  }

  if (scanned > 0 && stacks[0].empty()) {
    std::vector<Value> samples = {trip_number(0), go_on};
    for (Slot& slot : std::span(state).subspan(1))
      samples.push_back(sample_of(slot, step, interpreter));
    for (const TensorType& trip : foresee_trip(step, samples, 1 + carried, interpreter))
      state.push_back({empty_stack(trip, 0)});
  } else {
    for (TripStack& stack : stacks) state.push_back(stack.finish());
  }
  interpreter.set_outputs(step, std::span(state).subspan(1));
}

}  // namespace

void run_control_flow(const Step& step, Interpreter& interpreter) {
  if (step.node->op == "If") return run_if(step, interpreter);
  if (step.node->op == "Loop") return run_loop(step, interpreter);
  if (step.node->op == "Scan") return run_scan(step, interpreter);
  throw InvalidModel("only If, Loop and Scan may have a subgraph");
}

}  // namespace winnow
