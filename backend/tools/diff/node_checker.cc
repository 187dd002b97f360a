#include "backend/tools/diff/node_checker.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "backend/tools/diff/convolution_bound.h"
#include "backend/tools/diff/image_bounds.h"
#include "core/dispatch.h"
#include "core/elements.h"

namespace winnow::diff {
namespace {

// A node's inputs and results on both sides.
struct Sides {
  std::span<const Value> expected_inputs, actual_inputs;
  std::span<const Value> expected_outputs, actual_outputs;
};

std::string two_elements(const Sides& sides, int input, int64_t a, int64_t b) {
  const Tensor& expected = sides.expected_inputs[input].tensor();
  const Tensor& actual = sides.actual_inputs[input].tensor();
  return fmt::format("{} and {} in the reference, but {} and {} here", format_element(expected, a),
                     format_element(expected, b), format_element(actual, a),
                     format_element(actual, b));
}

// For TopK, ArgMax and ArgMin, whose last output holds positions along an axis.
std::string flipped_ranks(const Node& node, const Sides& sides) {
  const Value& indices = sides.expected_outputs.back();
  const Difference difference = measure(sides.actual_outputs.back(), indices, std::nullopt);
  if (!difference.first || indices.tensor().type() != DType::kInt64) return "";
  const int64_t at = difference.first->position;
  const Extents& extents = sides.expected_inputs[0].tensor().extents();
  const int axis = normalize_axis(node.integer("axis", -1), std::ssize(extents));
  const int64_t inner = strides_of(extents)[axis];
  const int64_t k = node.op == "TopK" ? indices.tensor().extents()[axis] : 1;
  const int64_t line = at / (k * inner) * extents[axis] * inner + at % inner;
  const int64_t a = indices.tensor().values<int64_t>()[at];
  const int64_t b = sides.actual_outputs.back().tensor().values<int64_t>()[at];
  if (b < 0 || b >= extents[axis]) return "";
  return fmt::format("candidates {} and {} are {}", a, b,
                     two_elements(sides, 0, line + a * inner, line + b * inner));
}

std::string flipped_boxes(const Sides& sides) {
  using Row = std::array<int64_t, 3>;  // Batch, class and box.
  const auto rows_of = [](const Value& value) {
    const auto numbers = value.tensor().values<int64_t>();
    std::vector<Row> rows;
    for (std::size_t i = 0; i + 2 < numbers.size(); i += 3)
      rows.push_back({numbers[i], numbers[i + 1], numbers[i + 2]});
    return rows;
  };
  const std::vector<Row> expected = rows_of(sides.expected_outputs[0]);
  const std::vector<Row> actual = rows_of(sides.actual_outputs[0]);
  const Tensor& scores = sides.expected_inputs[1].tensor();
  const Extents strides = strides_of(scores.extents());
  const auto score = [&](const Row& row) {
    return std::clamp<int64_t>(row[0] * strides[0] + row[1] * strides[1] + row[2], 0,
                               scores.size() - 1);
  };
  const auto [a, b] = std::ranges::mismatch(expected, actual);
  if (scores.size() == 0 || (a == expected.end() && b == actual.end())) return "";
  if (a != expected.end() && b != actual.end() && (*a)[0] == (*b)[0] && (*a)[1] == (*b)[1]) {
    const auto leads = [&, a = a, b = b](const Value& input) {
      const auto values = input.tensor().values<float>();
      return std::pair(values[score(*a)], -(*a)[2]) > std::pair(values[score(*b)], -(*b)[2]);
    };
    if (leads(scores) != leads(sides.actual_inputs[1]))
      return fmt::format("the scores of boxes {} and {} are {}", (*a)[2], (*b)[2],
                         two_elements(sides, 1, score(*a), score(*b)));
  }
  return fmt::format("from row {} on, a score or an overlap falls on the other side of a threshold",
                     a - expected.begin());
}

// Empty unless the inputs differ by no more than rounding.
std::string near_tie(const Node& node, const Sides& sides, Rounding rounding) {
  bool moved = false;
  for (std::size_t i = 0; i < sides.actual_inputs.size(); ++i) {
    const Value& expected = sides.expected_inputs[i];
    const Difference difference =
        measure(sides.actual_inputs[i], expected, tolerance_for("", expected, rounding, {}));
    if (!difference.passed()) return "";
    moved |= !difference.exact();
  }
  if (!moved) return "";
  std::string detail;
  if (node.op == "TopK" || node.op == "ArgMax" || node.op == "ArgMin") {
    detail = flipped_ranks(node, sides);
  } else if (node.op == "NonMaxSuppression") {
    detail = flipped_boxes(sides);
  } else {
    return "its inputs differ only by rounding, which it magnifies";
  }
  return detail.empty() ? "" : "rounding upstream flipped a near tie: " + detail;
}

double largest_error(const Tensor& values, const Tensor& truth) {
  const std::vector<double> got = reals_of(values), wanted = reals_of(truth);
  double largest = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (is_close(got[i], wanted[i], {})) continue;
    const double error = std::abs(got[i] - wanted[i]);
    largest =
        std::isnan(error) ? std::numeric_limits<double>::infinity() : std::max(largest, error);
  }
  return largest;
}

}  // namespace

NodeChecker::NodeChecker(const Baseline& baseline, Mode mode, std::span<const NamedValue> keep)
    : baseline_(baseline), mode_(mode) {
  std::set<std::string_view> names;
  for (const NamedValue& value : keep) names.insert(value.name);
  for (const Step& step : baseline.program.main().steps)
    for (const ValueId id : step.node->outputs)
      if (id != kNoValue && names.contains(baseline.program.name(id))) kept_[id] = {};
}

bool NodeChecker::takes_over(const Step& step, Interpreter& /*interpreter*/) {
  current_ = &step;
  return false;
}

void NodeChecker::ran(const Step& step, Place place, std::string_view /*reason*/) {
  // A node in a loop often starts on known values; where it ends up matters more.
  std::optional<Place>& known = visits_[&step].place;
  if (!known || place != Place::kHost) known = place;
}

void NodeChecker::finished(const Step& step, Interpreter& interpreter) {
  current_ = &step;
  const std::vector<ValueId>& ids = step.node->outputs;
  for (const ValueId id : ids)
    if (id != kNoValue) interpreter.reveal(interpreter.slot(id), step);
  const std::vector<Value> outputs = values_in(ids, interpreter);
  const Execution* expected = baseline_.reference.find(step, visits_[&step].count);
  if (expected == nullptr) {
    Finding finding = finding_for(step, kNoValue);
    finding.difference.problem = "control flow reached it more often than in the reference";
    add(step, std::move(finding), nullptr);
  } else if (!expected->own.random) {
    compare(step, *expected, outputs, interpreter);
  }
  ++visits_[&step].count;

  const bool replace = expected != nullptr && (mode_ == Mode::kIsolated || expected->own.random);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] == kNoValue) continue;
    if (kept_.contains(ids[i])) kept_[ids[i]] = outputs[i];
    if (replace) interpreter.replace(interpreter.slot(ids[i]), expected->outputs[i]);
  }
}

void NodeChecker::compare(const Step& step, const Execution& expected,
                          std::span<const Value> outputs, Interpreter& interpreter) {
  const Node& node = *step.node;
  const bool isolated = mode_ == Mode::kIsolated;
  const Rounding rounding = (isolated ? expected.own : expected.total).rounding;
  std::vector<Value> truth;
  if (baseline_.fp64 && isolated && rounding != Rounding::kNone) {
    truth = call_in_fp64(step, expected.inputs, interpreter.cpu());
  } else if (baseline_.fp64 && !isolated) {
    if (const Execution* wide = baseline_.fp64->find(step, visits_[&step].count))
      truth = wide->outputs;
  }

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i] == kNoValue) continue;
    Finding finding = finding_for(step, node.outputs[i]);
    const Value& wanted = expected.outputs[i];
    std::optional<Tolerance> tolerance;
    if (rounding != Rounding::kNone)
      tolerance = tolerance_for(finding.value, wanted, rounding, baseline_.options);
    finding.difference = measure(outputs[i], wanted, tolerance);
    if (!finding.difference.passed() && isolated && tolerance &&
        !has_own_tolerance(finding.value, baseline_.options)) {
      const double bound = step.definition->slides_weights
                               ? convolution_bound(step, expected, interpreter.cpu())
                               : image_bound(node, expected);
      tolerance->absolute = std::max(tolerance->absolute, bound);
      finding.difference = measure(outputs[i], wanted, tolerance);
    }
    if (!truth.empty()) finding.fp64 = errors_against(truth[i], wanted, outputs[i]);
    if (!finding.difference.passed()) {
      // What rounding upstream can explain is judged at the model's outputs.
      if (isolated || rounding == Rounding::kNone) check_.passed = false;
      if (!isolated && step.bodies.empty()) {
        for (const ValueId id : node.inputs)
          if (id != kNoValue) interpreter.reveal(interpreter.slot(id), step);
        const std::vector<Value> inputs = values_in(node.inputs, interpreter);
        finding.note =
            near_tie(node, {expected.inputs, inputs, expected.outputs, outputs}, rounding);
      }
    }
    add(step, std::move(finding), &expected);
  }
}

void NodeChecker::add(const Step& step, Finding finding, const Execution* expected) {
  const Difference& difference = finding.difference;
  if (!difference.passed() && !check_.first) {
    check_.first = finding;
    if (expected != nullptr) culprit_ = {&step, *expected, difference.tolerance};
  }
  int& row = visits_[&step].row;
  if (row < 0) {
    row = static_cast<int>(check_.nodes.size());
    return check_.nodes.push_back(std::move(finding));
  }
  const auto badness = [](const Difference& of) {
    return std::tuple(!of.passed(), !of.exact(), of.largest.absolute);
  };
  const Difference& known = check_.nodes[row].difference;
  if (known.passed() && badness(difference) > badness(known))
    check_.nodes[row] = std::move(finding);
}

void NodeChecker::failed(const Error& error) {
  check_.passed = false;
  check_.error = error.what();
  if (current_ == nullptr) return;
  Finding finding = finding_for(*current_, kNoValue);
  finding.difference.problem = fmt::format("it fails, unlike the reference: {}", error.what());
  add(*current_, std::move(finding), baseline_.reference.find(*current_, visits_[current_].count));
}

int64_t NodeChecker::count(Place place) const {
  return std::ranges::count_if(visits_, [&](const auto& at) { return at.second.place == place; });
}

const Value* NodeChecker::kept(ValueId id) const {
  const auto found = kept_.find(id);
  return found == kept_.end() ? nullptr : &found->second;
}

Finding NodeChecker::finding_for(const Step& step, ValueId value) const {
  const Visits visits = visits_.contains(&step) ? visits_.at(&step) : Visits{};
  return {.value = value == kNoValue ? "" : baseline_.program.name(value),
          .node = step.node->name,
          .op = step.node->op,
          .sources = step.node->sources,
          .place = visits.place,
          .execution = visits.count};
}

std::optional<Fp64Errors> errors_against(const Value& truth, const Value& expected,
                                         const Value& actual) {
  for (const Value* value : {&truth, &expected, &actual})
    if (value->kind() != ValueKind::kTensor || !is_floating(value->tensor().type()) ||
        value->tensor().extents() != truth.tensor().extents())
      return std::nullopt;
  return Fp64Errors{largest_error(expected.tensor(), truth.tensor()),
                    largest_error(actual.tensor(), truth.tensor())};
}

}  // namespace winnow::diff
