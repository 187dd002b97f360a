#include "cpu_kernels/reference/recurrent.h"

#include <algorithm>
#include <cctype>
#include <limits>

#include "backend/ops/nn/arguments.h"
#include "backend/ops/nn/quantized_gates.h"
#include "backend/ops/rows/rules.h"
#include "core/fault.h"
#include "cpu_kernels/reference/wide.h"

namespace winnow {
namespace {

using Cell = RecurrentPlan::Cell;
using enum Activation::Kind;

enum Input : uint8_t {
  kX,
  kInputWeights,
  kHiddenWeights,
  kBias,
  kLengths,
  kInitialHidden,
  kInitialCell,
  kPeepholes,
  kInputScales,  // Of DynamicQuantizeLSTM. The zero points follow each.
  kHiddenScales = kInputScales + 2,
};

// Whether it is DynamicQuantizeLSTM, whose weights are bytes, and transposed.
bool is_quantized(const OpCall& call) { return call.node().domain == kInternalDomain; }

struct NamedActivation {
  std::string_view name;
  Activation defaults;
  int parameters = 0;  // None, alpha, or alpha and beta.
};

constexpr NamedActivation kActivations[] = {
    {"relu", {kRelu}},
    {"tanh", {kTanh}},
    {"sigmoid", {kSigmoid}},
    {"softsign", {kSoftsign}},
    {"softplus", {kSoftplus}},
    {"leakyrelu", {kLeakyRelu, 0.01F}, 1},
    {"thresholdedrelu", {kThresholdedRelu, 1}, 1},
    {"elu", {kElu, 1}, 1},
    {"affine", {kAffine, 1, 0}, 2},
    {"scaledtanh", {kScaledTanh, 1, 1}, 2},
    {"hardsigmoid", {kHardSigmoid, 0.2F, 0.5F}, 2},
};

// Exporters differ in the case of these names.
const NamedActivation& find_activation(const std::string& name) {
  const auto same_letter = [](unsigned char a, char b) { return std::tolower(a) == b; };
  for (const NamedActivation& known : kActivations)
    if (std::equal(name.begin(), name.end(), known.name.begin(), known.name.end(), same_letter))
      return known;
  throw invalid("activation \"{}\" is unknown", name);
}

// Only the functions that take a parameter use one up.
std::vector<Activation> listed_activations(const Node& node) {
  std::span<const float> alphas = node.reals("activation_alpha");
  std::span<const float> betas = node.reals("activation_beta");
  const auto take = [](std::span<const float>& values, float& parameter) {
    if (values.empty()) return;
    parameter = values.front();
    values = values.subspan(1);
  };
  std::vector<Activation> activations;
  for (const std::string& name : node.texts("activations")) {
    const NamedActivation& known = find_activation(name);
    Activation& activation = activations.emplace_back(known.defaults);
    if (known.parameters > 0) take(alphas, activation.alpha);
    if (known.parameters > 1) take(betas, activation.beta);
  }
  return activations;
}

std::vector<RecurrentPlan::Direction> plan_directions(const Node& node, Cell cell) {
  enum Way : uint8_t { kForward, kReverse, kBoth };
  const Way way = choose<Way>(
      node, "direction", {{"forward", kForward}, {"reverse", kReverse}, {"bidirectional", kBoth}});
  const Activation gates{cell == Cell::kSimple ? kTanh : kSigmoid};
  std::vector<RecurrentPlan::Direction> directions(way == kBoth ? 2 : 1,
                                                   {false, {gates, {kTanh}, {kTanh}}});
  directions.back().reversed = way != kForward;

  const std::vector<Activation> listed = listed_activations(node);
  if (listed.empty()) return directions;
  const std::size_t each = cell == Cell::kSimple ? 1 : cell == Cell::kGru ? 2 : 3;
  if (listed.size() < each * directions.size())
    throw invalid("activations must have {} names, but has {}", each * directions.size(),
                  listed.size());
  for (std::size_t i = 0; i < each * directions.size(); ++i)
    directions[i / each].activations[i % each] = listed[i];
  return directions;
}

Extents state_shape(const RecurrentPlan& plan) {
  const int64_t directions = std::ssize(plan.directions);
  return plan.batch_first ? Extents{plan.batch, directions, plan.hidden}
                          : Extents{directions, plan.batch, plan.hidden};
}

Extents sequence_shape(const RecurrentPlan& plan) {
  Extents extents = state_shape(plan);
  extents.insert(extents.begin() + (plan.batch_first ? 1 : 0), plan.steps);
  return extents;
}

void check_inputs(const OpCall& call, const RecurrentPlan& plan) {
  constexpr int64_t kPeepholeGates = 3;
  const int64_t directions = std::ssize(plan.directions);
  const int64_t width = checked_mul(plan.gates(), plan.hidden);
  const auto weights = [&](int64_t depth) {
    return is_quantized(call) ? Extents{directions, depth, width}
                              : Extents{directions, width, depth};
  };
  expect_shape(call, kInputWeights, "W", weights(plan.features));
  expect_shape(call, kHiddenWeights, "R", weights(plan.hidden));
  expect_shape(call, kBias, "B", {directions, 2 * width});
  expect_shape(call, kLengths, "sequence_lens", {plan.batch});
  expect_shape(call, kInitialHidden, "initial_h", state_shape(plan));
  expect_shape(call, kInitialCell, "initial_c", state_shape(plan));
  expect_shape(call, kPeepholes, "P", {directions, kPeepholeGates * plan.hidden});
  if (!call.has_input(kLengths)) return;
  int64_t position = 0;
  for (const int64_t length : call.integers(kLengths)) {
    if (length < 0 || length > plan.steps)
      throw_fault({FaultKind::kValueOutOfRange, position, length, plan.steps});
    ++position;
  }
}

RecurrentPlan plan_recurrent(const OpCall& call, Cell cell) {
  const Node& node = call.node();
  const Extents x = input_extents(call, kX);
  const Extents hidden_weights = input_extents(call, kHiddenWeights);
  if (x.size() != 3 || hidden_weights.size() != 3)
    throw invalid("X and R must have rank 3, but have shapes {} and {}", to_string(x),
                  to_string(hidden_weights));
  const float clip = node.real("clip", std::numeric_limits<float>::infinity());
  if (!(clip >= 0)) throw invalid("clip must not be negative, but is {}", clip);
  const bool batch_first = node.flag("layout");
  RecurrentPlan plan{
      .cell = cell,
      .directions = plan_directions(node, cell),
      .steps = x[batch_first ? 1 : 0],
      .batch = x[batch_first ? 0 : 1],
      .features = x[2],
      .hidden = node.integer("hidden_size", hidden_weights[is_quantized(call) ? 1 : 2]),
      .clip = clip,
      .batch_first = batch_first,
      .couples_forget_gate = node.flag("input_forget"),
      .linear_before_reset = node.flag("linear_before_reset")};
  check_inputs(call, plan);
  return plan;
}

void run_layer(CpuCall& call, Cell cell) {
  const RecurrentPlan plan = plan_recurrent(call, cell);
  RecurrentInputs inputs{.x = wide_input(call, kX),
                         .bias = wide_input(call, kBias),
                         .lengths = input_as(call, kLengths, DType::kInt32),
                         .initial_hidden = wide_input(call, kInitialHidden),
                         .initial_cell = wide_input(call, kInitialCell),
                         .peepholes = wide_input(call, kPeepholes)};
  if (is_quantized(call)) {
    inputs.multiply_by_weights =
        QuantizedGates(call, {kInputWeights, kInputScales}, {kHiddenWeights, kHiddenScales});
  } else {
    inputs.input_weights = wide_input(call, kInputWeights);
    inputs.hidden_weights = wide_input(call, kHiddenWeights);
  }
  const DType type = inputs.x.type();
  RecurrentOutputs outputs{.y = call.allocate(type, sequence_shape(plan)),
                           .hidden = call.allocate(type, state_shape(plan)),
                           .cell = call.allocate(type, state_shape(plan))};
  run_recurrent(plan, inputs, outputs, multiply_for(call), call);
  const Tensor* results[] = {&outputs.y, &outputs.hidden, &outputs.cell};
  for (int i = 0; i < std::ssize(results); ++i)
    if (call.wants_output(i)) call.set_output(i, as_type(call, *results[i], call.type(kX)));
}

}  // namespace

void register_recurrent(OpTable& table) {
  table.add({.op = "RNN",
             .cpu = [](CpuCall& call) { run_layer(call, Cell::kSimple); },
             .cost = Cost::kHeavy,
             .rows = rows::recurrent});
  table.add({.op = "GRU",
             .cpu = [](CpuCall& call) { run_layer(call, Cell::kGru); },
             .cost = Cost::kHeavy,
             .rows = rows::recurrent});
  table.add({.op = "LSTM",
             .cpu = [](CpuCall& call) { run_layer(call, Cell::kLstm); },
             .cost = Cost::kHeavy,
             .rows = rows::recurrent});
  table.add({.op = "DynamicQuantizeLSTM",
             .domain = kInternalDomain,
             .cpu = [](CpuCall& call) { run_layer(call, Cell::kLstm); },
             .cost = Cost::kHeavy});
}

}  // namespace winnow
