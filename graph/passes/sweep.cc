#include "graph/passes/sweep.h"

#include <algorithm>
#include <utility>

#include "core/dispatch.h"
#include "core/elements.h"

namespace winnow {
namespace {

void mark_live(Graph& graph, std::vector<bool>& live) {
  const auto mark = [&](const std::vector<ValueId>& values) {
    for (const ValueId value : values)
      if (value != kNoValue) live[value] = true;
  };
  const auto is_dead = [&](const Node& node) {
    return std::none_of(node.outputs.begin(), node.outputs.end(),
                        [&](ValueId value) { return value != kNoValue && live[value]; });
  };
  mark(graph.outputs);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (is_dead(*node)) continue;
    mark(node->inputs);
    for (Graph* body : subgraphs(*node)) mark_live(*body, live);
  }
  std::erase_if(graph.nodes, is_dead);
}

const Tensor* fixed_default(const Port& input) {
  if (!input.default_value || !input.type.shape) return nullptr;
  const Tensor& tensor = input.default_value->tensor();
  const bool is_fixed =
      std::ranges::equal(*input.type.shape, tensor.extents(), {}, &DeclaredDim::length);
  return is_fixed ? &tensor : nullptr;
}

}  // namespace

void Sweep::run(Model& model, const std::vector<Pass>& passes) {
  Sweep sweep(model);
  sweep.count_uses(model.main);
  for (std::size_t at = 0; at < model.inputs.size(); ++at)
    sweep.facts(model.main.inputs[at]).default_weight = fixed_default(model.inputs[at]);
  sweep.walk(model.main, passes);
  remove_dead_nodes(model);
}

Sweep::Facts& Sweep::facts(ValueId value) {
  if (value >= std::ssize(facts_)) facts_.resize(model_.values.size());
  return facts_[value];
}

void Sweep::count_uses(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs)
      if (input != kNoValue) ++facts(input).uses;
    for (const Graph* body : subgraphs(node)) count_uses(*body);
  }
  for (const ValueId output : graph.outputs) {
    ++facts(output).uses;
    facts(output).is_graph_output = true;
  }
}

void Sweep::redirect(Node& node) {
  for (ValueId& input : node.inputs)
    while (input != kNoValue && facts(input).replacement != kNoValue)
      input = facts(input).replacement;
}

void Sweep::keep(Node node, std::deque<Node>& kept) {
  Node& placed = kept.emplace_back(std::move(node));
  for (const ValueId output : placed.outputs) {
    if (output == kNoValue) continue;
    facts(output).producer = &placed;
    facts(output).graph = graph_;
  }
}

void Sweep::walk(Graph& graph, const std::vector<Pass>& passes) {
  const int outer = std::exchange(graph_, std::ssize(is_open_));
  is_open_.push_back(true);
  std::deque<Node> kept;  // Its elements do not move.
  for (Node& node : graph.nodes) {
    redirect(node);
    for (Graph* body : subgraphs(node)) walk(*body, passes);
    const bool stays = std::none_of(passes.begin(), passes.end(),
                                    [&](const Pass& pass) { return pass(node, *this); });
    for (Node& added : std::exchange(added_, {})) {
      redirect(added);
      for (const ValueId input : added.inputs)
        if (input != kNoValue) ++facts(input).uses;
      keep(std::move(added), kept);
    }
    if (stays) keep(std::move(node), kept);
  }
  graph.nodes.assign(std::make_move_iterator(kept.begin()), std::make_move_iterator(kept.end()));
  for (Node& node : graph.nodes)
    for (const ValueId output : node.outputs)
      if (output != kNoValue) facts(output).producer = &node;
  is_open_[graph_] = false;
  graph_ = outer;
}

void Sweep::replace(const Node& origin, ValueId from, ValueId to) {
  if (from == kNoValue) return;
  // The readers end up at the last replacement, whose constant must not be released before them.
  while (facts(to).replacement != kNoValue) to = facts(to).replacement;
  const int readers = facts(from).uses;
  facts(from).replacement = to;
  facts(to).uses += readers;
  // A graph's output keeps its own value, with the name and the shape that were declared.
  if (facts(from).is_graph_output) {
    builder(origin).define(from, "Identity", {to});
    added_.back().name = origin.name;
  }
}

Node* Sweep::producer(ValueId value) const {
  return value == kNoValue || value >= std::ssize(facts_) ? nullptr : facts_[value].producer;
}

Node* Sweep::producer(ValueId value, std::string_view op) const {
  Node* node = producer(value);
  return node != nullptr && is_op(*node, op) ? node : nullptr;
}

ValueId Sweep::original(ValueId value) const {
  const Node* copy = producer(value, "Identity");
  return copy != nullptr ? copy->inputs[0] : value;
}

bool Sweep::is_local(ValueId value) const {
  return producer(value) != nullptr && facts_[value].graph == graph_;
}

bool Sweep::is_visible(ValueId value) const {
  return producer(value) != nullptr && is_open_[facts_[value].graph];
}

int Sweep::uses(ValueId value) const {
  return value == kNoValue || value >= std::ssize(facts_) ? 0 : facts_[value].uses;
}

void Sweep::set_input(Node& node, int position, ValueId value) {
  if (position == std::ssize(node.inputs)) node.inputs.push_back(kNoValue);
  ++facts(value).uses;
  release(std::exchange(node.inputs[position], value));
}

void Sweep::release(ValueId value) {
  if (value != kNoValue && --facts(value).uses == 0) model_.values[value].constant.reset();
}

const Tensor* Sweep::weight(ValueId value) const {
  if (const Tensor* constant = tensor(value)) return constant;
  return value == kNoValue || value >= std::ssize(facts_) ? nullptr : facts_[value].default_weight;
}

std::optional<std::vector<int64_t>> Sweep::integers(ValueId value) const {
  constexpr int64_t kLongestList = 64;
  const Tensor* known = tensor(value);
  if (known == nullptr || known->size() > kLongestList ||
      !is_one_of(SignedTypes{} + Types<bool>{}, known->type()))
    return std::nullopt;
  return to_int64s(*known);
}

std::optional<int64_t> Sweep::integer(ValueId value) const {
  const auto values = integers(value);
  return values && values->size() == 1 ? std::optional(values->front()) : std::nullopt;
}

void remove_dead_nodes(Model& model) {
  std::vector<bool> live(model.values.size());
  mark_live(model.main, live);
  for (std::size_t value = 0; value < live.size(); ++value)
    if (!live[value]) model.values[value].constant.reset();
}

bool is_any_of(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && std::find(ops.begin(), ops.end(), node.op) != ops.end();
}

void inline_branch(const Node& node, std::string_view branch, Sweep& sweep) {
  const Graph& body = node.graph(branch);
  for (const Node& inner : body.nodes) sweep.add(inner);
  for (std::size_t at = 0; at < node.outputs.size(); ++at)
    sweep.replace(node, node.outputs[at], body.outputs[at]);
}

void add_sources(Node& node, const Node& other) {
  // Comparing with only the latest keeps a merge of many nodes linear.
  for (const std::string& source : other.sources)
    if (node.sources.empty() || node.sources.back() != source) node.sources.push_back(source);
}

}  // namespace winnow
