#include "backend/ops/nn/einsum_plan.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "core/elements.h"
#include "core/errors.h"

namespace winnow {
namespace {

// A letter, or -n for the nth axis from the end of an ellipsis.
using Label = int;
using Labels = std::vector<Label>;

constexpr std::string_view kEllipsis = "...";

Labels read_term(std::string_view term, int64_t ellipsis_axes) {
  Labels labels;
  const std::size_t dots = term.find(kEllipsis);
  for (std::size_t at = 0; at < term.size(); ++at) {
    if (at == dots) {
      for (int64_t n = ellipsis_axes; n > 0; --n) labels.push_back(static_cast<Label>(-n));
      at += kEllipsis.size() - 1;
    } else if (std::isalpha(static_cast<unsigned char>(term[at])) != 0) {
      labels.push_back(term[at]);
    } else {
      throw invalid("term \"{}\" may hold only letters and one ellipsis", term);
    }
  }
  return labels;
}

Labels read_input(std::string_view term, const Extents& extents) {
  Labels labels = read_term(term, std::ssize(extents) - std::ssize(read_term(term, 0)));
  if (labels.size() != extents.size())
    throw invalid("term \"{}\" does not fit shape {}", term, to_string(extents));
  return labels;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
};

Equation read_equation(std::string text, const std::vector<Extents>& shapes) {
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  std::string_view terms = std::string_view(text).substr(0, arrow);
  if (std::ranges::count(terms, ',') + 1 != std::ssize(shapes))
    throw invalid("equation \"{}\" does not have a term for each of {} inputs", text,
                  shapes.size());

  Equation equation;
  std::map<Label, int> occurrences;
  for (const Extents& extents : shapes) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    for (const Label label : equation.inputs.emplace_back(read_input(term, extents)))
      ++occurrences[label];
  }
  if (arrow == std::string::npos) {
    for (const auto& [label, count] : occurrences)
      if (label < 0 || count == 1) equation.output.push_back(label);
    return equation;
  }
  const int64_t ellipsis_axes = occurrences.empty() ? 0 : -occurrences.begin()->first;
  equation.output = read_term(std::string_view(text).substr(arrow + 2), ellipsis_axes);
  for (const Label label : equation.output)
    if (occurrences.erase(label) == 0)
      throw invalid("the output of \"{}\" has a label that is repeated or in no input", text);
  return equation;
}

class Planner {
 public:
  Planner(Equation equation, const std::vector<Extents>& shapes) : equation_(std::move(equation)) {
    for (std::size_t i = 0; i < shapes.size(); ++i) add_input(equation_.inputs[i], shapes[i]);
  }

  EinsumPlan plan() && {
    Factor result = sum_alone(0);
    for (std::size_t next = 1; next < inputs_.size(); ++next)
      result = contract(result, sum_alone(next), labels_from(next + 1));
    plan_.output = arrange(result, {equation_.output});
    return std::move(plan_);
  }

 private:
  // A value, with the stride of each label along which it does not broadcast.
  struct Factor {
    int value;
    std::map<Label, int64_t> strides;
  };

  void add_input(const Labels& labels, const Extents& extents) {
    Factor factor{static_cast<int>(inputs_.size())};
    const Extents strides = strides_of(extents);
    for (std::size_t axis = 0; axis < labels.size(); ++axis) {
      int64_t& length = lengths_.try_emplace(labels[axis], 1).first->second;
      if (extents[axis] == 1) continue;
      if (length != 1 && length != extents[axis])
        throw invalid("axis {} of input {} has length {}, but its label has {} elsewhere", axis,
                      factor.value, extents[axis], length);
      length = extents[axis];
      factor.strides[labels[axis]] += strides[axis];  // A repeated label walks a diagonal.
    }
    inputs_.push_back(std::move(factor));
  }

  // Those of the output, and of the inputs from `first` on but for `except`.
  std::set<Label> labels_from(std::size_t first, std::size_t except = SIZE_MAX) const {
    std::set<Label> labels(equation_.output.begin(), equation_.output.end());
    for (std::size_t i = first; i < inputs_.size(); ++i)
      for (const auto& [label, stride] : inputs_[i].strides)
        if (i != except) labels.insert(label);
    return labels;
  }

  // Sums an input along the labels that nothing else has, as a product with ones.
  Factor sum_alone(std::size_t input) {
    const std::set<Label> kept = labels_from(0, input);
    Factor ones{static_cast<int>(inputs_.size())};
    for (const auto& [label, stride] : inputs_[input].strides)
      if (!kept.contains(label)) ones.strides[label] = 0;
    return ones.strides.empty() ? inputs_[input] : contract(inputs_[input], ones, kept);
  }

  // Outermost first, so that an operand needs no copy where its axes are already in order.
  static Labels in_storage_order(const Factor& factor) {
    Labels labels;
    for (const auto& [label, stride] : factor.strides) labels.push_back(label);
    std::ranges::stable_sort(labels, std::greater(),
                             [&](Label label) { return factor.strides.at(label); });
    return labels;
  }

  Factor contract(const Factor& a, const Factor& b, const std::set<Label>& kept) {
    Labels batch, rows, depth, columns;
    for (const Label label : in_storage_order(a))
      (!b.strides.contains(label) ? rows : kept.contains(label) ? batch : depth).push_back(label);
    for (const Label label : in_storage_order(b))
      if (!a.strides.contains(label)) columns.push_back(label);

    EinsumPlan::Step step{arrange(a, {batch, rows, depth}), arrange(b, {batch, columns, depth})};
    step.product = {.rows = size_of(rows), .depth = size_of(depth), .columns = size_of(columns)};
    step.product.b_transposed = is_contiguous(step.b.view);
    if (!step.product.b_transposed) step.b = arrange(b, {batch, depth, columns});
    if (!batch.empty()) step.product.batch = {{size_of(batch), 1, 1}};

    Factor result{static_cast<int>(inputs_.size() + 1 + plan_.steps.size())};
    step.results = 1;
    for (const Labels* group : {&columns, &rows, &batch}) {
      for (auto label = group->rbegin(); label != group->rend(); ++label) {
        result.strides[*label] = step.results;
        step.results = checked_mul(step.results, lengths_.at(*label));
      }
    }
    plan_.steps.push_back(std::move(step));
    return result;
  }

  int64_t size_of(const Labels& labels) const {
    int64_t size = 1;
    for (const Label label : labels) size = checked_mul(size, lengths_.at(label));
    return size;
  }

  EinsumPlan::Operand arrange(const Factor& factor, std::initializer_list<Labels> groups) const {
    EinsumPlan::Operand operand{factor.value};
    for (const Labels& group : groups)
      for (const Label label : group)
        operand.view.add_axis(lengths_.at(label),
                              factor.strides.contains(label) ? factor.strides.at(label) : 0);
    return operand;
  }

  Equation equation_;
  std::map<Label, int64_t> lengths_;
  std::vector<Factor> inputs_;
  EinsumPlan plan_;
};

}  // namespace

EinsumPlan plan_einsum(std::string_view equation, const std::vector<Extents>& inputs) {
  return Planner(read_equation(std::string(equation), inputs), inputs).plan();
}

}  // namespace winnow
