// Ops that combine the elements along some axes: reductions, TopK and products.
#include <algorithm>
#include <map>

#include "backend/ops/rows/row_call.h"
#include "backend/ops/rows/rules.h"
#include "graph/score_steps.h"

namespace winnow::rows {
namespace {

Axis& line_of(Axes& x, int64_t axis) {
  Axis& line = x[normalize_axis(axis, std::ssize(x))];
  expect_no_rows(line);
  return line;
}

std::span<Axis> lines_from(Axes& x, int64_t axis) {
  const std::span<Axis> lines = std::span(x).subspan(normalize_axis(axis, std::ssize(x)));
  expect_no_rows(lines);
  return lines;
}

void reduce_along(RowCall& call, const Extents& axes) {
  Axes x = call.axes(0);
  std::vector<bool> reduced(x.size(), axes.empty() && !call.node().flag("noop_with_empty_axes"));
  for (const int64_t axis : axes) reduced[normalize_axis(axis, std::ssize(x))] = true;
  Axes y;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (reduced[i]) line_of(x, static_cast<int64_t>(i)) = {};
    if (!reduced[i] || call.node().integer("keepdims", 1) != 0) y.push_back(x[i]);
  }
  call.set_output(0, y);
}

void select_top(RowCall& call, Axes scores, int k_input) {
  const Axis k = call.axis_of_length(call.sizes(k_input).at(0));
  expect_no_rows(k);
  line_of(scores, call.node().integer("axis", -1)) = k;
  for (const int output : {0, 1}) call.set_output(output, scores);
}

Axes product_axes(RowCall& call, Axes a, Axes b) {
  if (a.empty() || b.empty()) throw invalid("it multiplies a scalar");
  const auto take = [](Axes& axes, int64_t axis) {
    const auto at = axes.begin() + normalize_axis(axis, std::ssize(axes));
    Axis taken = std::move(*at);
    axes.erase(at);
    return taken;
  };
  expect_no_rows(Axes{take(a, -1), take(b, b.size() > 1 ? -2 : -1)});
  Axes kept;
  for (Axes* operand : {&a, &b})
    if (!operand->empty()) kept.push_back(take(*operand, -1));
  Axes y = call.broadcast(a, b);
  y.insert(y.end(), kept.begin(), kept.end());
  return y;
}

Axes matrix(RowCall& call, int input, std::string_view transposed) {
  Axes axes = call.axes(input);
  if (call.node().flag(transposed) && axes.size() > 1) std::swap(axes.end()[-2], axes.back());
  return axes;
}

// An operand with rows must have one scale and zero point, or a row's would follow its place.
Axes quantized_operand(RowCall& call, Axes operand, std::initializer_list<int> parameters) {
  for (const int input : parameters) {
    if (!call.has_input(input)) continue;
    const Axis all = merged(call.axes(input));
    if (all.has_rows() || (has_rows(operand) && all.length != 1))
      throw invalid("its quantisation may differ between rows");
  }
  return operand;
}

// The labels of one operand of Einsum, with "..." as one dot.
std::string labels_of(std::string_view term) {
  std::string labels;
  for (const char letter : term)
    if (letter != ' ' && (letter != '.' || !labels.ends_with('.'))) labels += letter;
  for (const char label : labels)
    if (std::ranges::count(labels, label) > 1) throw invalid("it takes a diagonal");
  return labels;
}

}  // namespace

void along_axis(RowCall& call) {
  Axes x = call.axes(0);
  line_of(x, call.node().integer("axis", -1));
  call.set_output(0, x);
}

void softmax(RowCall& call) {
  constexpr int kFirstOpsetWithOneAxis = 13;
  if (call.node().opset >= kFirstOpsetWithOneAxis) return along_axis(call);
  Axes x = call.axes(0);
  lines_from(x, call.node().integer("axis", 1));
  call.set_output(0, x);
}

void scan(RowCall& call) {
  Axes x = call.axes(0);
  line_of(x, call.integers(1).at(0));
  call.set_output(0, x);
}

void reduce(RowCall& call) { reduce_along(call, call.has_input(1) ? call.integers(1) : Extents{}); }
void arg_reduce(RowCall& call) { reduce_along(call, {call.node().integer("axis", 0)}); }
void top_k(RowCall& call) { select_top(call, call.axes(0), 1); }

void layer_norm(RowCall& call) {
  Axes x = call.axes(0);
  for (const int input : {1, 2})
    if (call.has_input(input)) call.broadcast(x, call.axes(input));
  call.set_output(0, x);
  std::ranges::fill(lines_from(x, call.node().integer("axis")), Axis{});
  for (const int statistic : {1, 2}) call.set_output(statistic, x);
}

void quantize(RowCall& call) {
  Axes x = call.axes(0);
  const Axes scale = call.axes(1);
  expect_no_rows(scale);
  if (merged(scale).length != 1) {
    line_of(x, call.node().integer("axis", 1));
    if (call.node().flag("block_size")) expect_no_rows(x);
  }
  call.set_output(0, x);
}

void matmul(RowCall& call) { call.set_output(0, product_axes(call, call.axes(0), call.axes(1))); }

void matmul_integer(RowCall& call) {
  call.set_output(0, product_axes(call, quantized_operand(call, call.axes(0), {2}),
                                  quantized_operand(call, call.axes(1), {3})));
}

void packed_matmul(RowCall& call) {
  const Axes weights = {{call.node().integer("K")}, {call.node().integer("N")}};
  call.set_output(0, product_axes(call, call.axes(0), weights));
}

void qlinear_matmul(RowCall& call) {
  const Axes y = product_axes(call, quantized_operand(call, call.axes(0), {1, 2}),
                              quantized_operand(call, call.axes(3), {4, 5}));
  call.set_output(0, quantized_operand(call, y, {6, 7}));
}

void matmul_top_k(RowCall& call) {
  Axes scores = product_axes(call, call.axes(0), matrix(call, 1, "transB"));
  for (int i = kFirstScoreOperand; i < call.input_count(); ++i)
    scores = call.broadcast(scores, call.axes(i));
  select_top(call, scores, kSearchK);
}

void gemm(RowCall& call) {
  const Axes y = product_axes(call, matrix(call, 0, "transA"), matrix(call, 1, "transB"));
  call.set_output(0, call.has_input(2) ? call.broadcast(y, call.axes(2)) : y);
}

void einsum(RowCall& call) {
  const std::string& equation = call.node().text("equation");
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos) throw invalid("its equation does not name the output's axes");

  std::map<char, Axes> labelled;
  std::string_view terms = std::string_view(equation).substr(0, arrow);
  for (int input = 0; input < call.input_count(); ++input) {
    const std::size_t comma = std::min(terms.find(','), terms.size());
    const std::string labels = labels_of(terms.substr(0, comma));
    terms.remove_prefix(std::min(comma + 1, terms.size()));
    const Axes x = call.axes(input);
    std::size_t next = 0;
    for (const char label : labels) {
      Axes& axes = labelled[label];
      Axes own;
      const int64_t count = label == '.' ? std::ssize(x) + 1 - std::ssize(labels) : 1;
      while (std::ssize(own) < count) own.push_back(x.at(next++));
      axes = call.broadcast(axes, own);
    }
  }

  Axes y;
  for (const char label : labels_of(equation.substr(arrow + 2))) {
    const Axes axes = std::exchange(labelled[label], {});
    y.insert(y.end(), axes.begin(), axes.end());
  }
  for (const auto& [label, summed] : labelled) expect_no_rows(summed);
  call.set_output(0, y);
}

}  // namespace winnow::rows
