// Follows the batch's axis from the inputs to the outputs, by each op's rule for rows.
#include "winnow/batching.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "backend/ops/rows/row_call.h"
#include "backend/session/engine.h"
#include "backend/session/out_of_memory.h"
#include "core/elements.h"
#include "cpu_kernels/reference/cast.h"

namespace winnow {
namespace {

using rows::Axes;
using rows::Axis;
using rows::Length;
using rows::Lengths;
using rows::Positions;

constexpr int64_t kMaxSizes = 64;  // Elements of a tensor of shape arithmetic.
constexpr int64_t kMaxConstantBytes = 1 << 16;
constexpr int64_t kMaxRowBytes = int64_t{1} << 28;

// What is known of a value.
struct Facts {
  std::optional<Axes> axes;  // Unknown only for a value that is the same for any batch.
  std::optional<Lengths> sizes;
  std::optional<Positions> positions;
  std::optional<Value> constant;

  bool has_rows() const { return axes && rows::has_rows(*axes); }
  bool counts_rows() const { return sizes && std::ranges::any_of(*sizes, &Length::counts_rows); }
};

bool is_size_type(DType type) {
  return type == DType::kInt64 || type == DType::kInt32 || type == DType::kBool;
}

// With one row, and where no other length is a symbol.
std::optional<Extents> extents_of(const std::optional<Axes>& axes) {
  if (!axes) return std::nullopt;
  Extents extents;
  for (const Axis& axis : *axes) {
    if (!axis.has_rows() && (!axis.length.is_known() || axis.length.factor < 0))
      return std::nullopt;
    extents.push_back(axis.has_rows() ? 1 : axis.length.factor);
  }
  return extents;
}

Facts facts_of_constant(const Value& value) {
  Facts facts{.constant = value};
  if (value.kind() != ValueKind::kTensor) return facts;
  const Tensor& tensor = value.tensor();
  facts.axes.emplace();
  for (const int64_t length : tensor.extents()) facts.axes->push_back({length});
  if (is_size_type(tensor.type()) && tensor.size() <= kMaxSizes) {
    const Extents integers = to_int64s(tensor);
    facts.sizes.emplace(integers.begin(), integers.end());
  }
  return facts;
}

class Proof final : public RowCall {
 public:
  explicit Proof(const Engine& engine)
      : model_(engine.program().model()),
        registry_(engine.registry()),
        memory_(engine.options().limits.host_bytes),
        cpu_{threads_, memory_, run_, false, engine.options().limits.rank},
        facts_(model_.values.size()) {
    for (std::size_t id = 0; id < facts_.size(); ++id)
      if (const auto& constant = model_.values[id].constant)
        facts_[id] = facts_of_constant(*constant);
  }

  // Throws InvalidArgument where it fails.
  void prove() {
    for (std::size_t i = 0; i < model_.inputs.size(); ++i)
      facts_[model_.main.inputs[i]] = facts_of_input(model_.inputs[i]);
    follow(model_.main);
    for (std::size_t i = 0; i < model_.outputs.size(); ++i) {
      const std::optional<Axes>& axes = facts_[model_.main.outputs[i]].axes;
      if (!axes || axes->empty() || axes->front() != Axis{Length::of_symbol(Length::kBatch)})
        throw invalid("output '{}' does not have the batch as its first axis",
                      model_.outputs[i].name);
      if (const auto& places = facts_[model_.main.outputs[i]].positions;
          places && places->per_row != 0)
        throw invalid("output '{}' holds the rows' numbers", model_.outputs[i].name);
    }
  }

  const Node& node() const override { return *node_; }

  Axes axes(int input) override {
    if (facts(input).counts_rows()) throw invalid("it computes with the number of rows");
    if (numbers_rows(input) && !keeps_positions(input))
      throw invalid("it computes with the rows' numbers");
    return axes_alone(input);
  }

  Axes axes_alone(int input) override {
    const std::optional<Axes>& known = facts(input).axes;
    if (!known) throw invalid("the rank of its input {} is not known", input);
    was_read_[input] = true;
    return *known;
  }

  bool has_sizes(int input) const override { return has_input(input) && facts(input).sizes; }

  Lengths sizes(int input) override {
    const std::optional<Lengths>& known = facts(input).sizes;
    if (!known) throw invalid("its input {} does not follow from shapes alone", input);
    was_read_[input] = true;
    return *known;
  }

  std::optional<Positions> positions(int input) const override {
    const Tensor* known = constant(input);
    if (known == nullptr || known->type() != DType::kInt64 || known->size() == 0)
      return facts(input).positions;
    const auto [least, most] = std::ranges::minmax(known->values<int64_t>());
    if (least < 0 || most == std::numeric_limits<int64_t>::max()) return std::nullopt;
    return Positions{0, most + 1};
  }

  const Tensor* constant(int input) const override {
    if (!has_input(input)) return nullptr;
    const std::optional<Value>& value = facts(input).constant;
    return value && value->kind() == ValueKind::kTensor ? &value->tensor() : nullptr;
  }

  DType output_type() const override {
    return wants_output(0) ? type_of(node_->outputs[0]) : DType::kUndefined;
  }

  void set_output(int output, Axes axes) override {
    if (!wants_output(output)) return;
    if (std::ranges::count(merged(axes).length.symbols, Length::kBatch) > 1)
      throw invalid("it pairs each row with every other");
    const ValueId id = node_->outputs[output];
    Facts& result = facts_[id] = {.axes = std::move(axes)};
    if (keeps_positions(0)) result.positions = facts(0).positions;
    const Length count = merged(*result.axes).length;
    if (!is_size_type(type_of(id)) || !count.is_known() || count.factor > kMaxSizes) return;
    result.sizes.emplace();
    while (std::ssize(*result.sizes) < count.factor) result.sizes->push_back(some_integer());
  }

  void set_sizes(Axes axes, Lengths sizes) override {
    if (wants_output(0)) store_sizes(node_->outputs[0], std::move(axes), std::move(sizes));
  }

  void set_positions(Axes axes, const Positions& positions) override {
    set_output(0, std::move(axes));
    if (wants_output(0)) facts_[node_->outputs[0]].positions = positions;
  }

  Length some_length() override { return Length::of_symbol(++symbols_); }
  Length some_integer() override { return Length::of_symbol(-++symbols_); }

  std::optional<std::vector<Extents>> extents_for_one_row() override {
    const auto outputs = evaluate(kMaxRowBytes, [&](int input) -> std::optional<Value> {
      const std::optional<Extents> extents = extents_of(facts(input).axes);
      const DType type = type_of(node_->inputs[input]);
      if (!extents || definition_->host_inputs.contains(input) || type == DType::kUndefined)
        return std::nullopt;
      Tensor zeros = memory_.allocate(type, *extents);
      fill_zero(zeros);
      return zeros;
    });
    if (!outputs) return std::nullopt;
    std::vector<Extents> extents;
    for (const Value& output : *outputs)
      extents.push_back(output.kind() == ValueKind::kTensor ? output.tensor().extents()
                                                            : Extents{});
    return extents;
  }

 private:
  const Facts& facts(int input) const {
    if (!has_input(input)) throw invalid("its input {} is missing", input);
    return facts_[node_->inputs[input]];
  }

  // Whether the node's outputs are all copies of this input's elements, which stay in their rows.
  bool keeps_positions(int input) const {
    const InputSet moved = definition_->moved_inputs;
    if (input != 0 || !moved.contains(0) || moved.contains(1)) return false;
    const std::optional<Positions>& known = facts(0).positions;
    return known && !known->start_tuples;
  }

  DType type_of(ValueId id) const { return model_.values[id].type.element; }

  Facts facts_of_input(const Port& port) {
    if (port.default_value) return facts_of_constant(*port.default_value);
    const std::optional<std::vector<DeclaredDim>>& shape = port.type.shape;
    if (port.type.kind != ValueKind::kTensor || port.type.optional || !shape || shape->empty() ||
        shape->front().length >= 0)
      throw invalid("input '{}' ({}) has no free first axis", port.name, to_string(port.type));
    Axes axes;
    for (const auto& [length, name] : *shape) {
      const Length own = axes.empty()  ? Length::of_symbol(Length::kBatch)
                         : length >= 0 ? length
                                       : some_length();
      const bool is_named = length < 0 && !name.empty();
      axes.push_back({is_named ? named_.try_emplace(name, own).first->second : own});
      if (axes.back().has_rows() != (axes.size() == 1))
        throw invalid("input '{}' has axis '{}', which is not always the first", port.name, name);
    }
    return {.axes = axes};
  }

  void store_sizes(ValueId id, Axes axes, Lengths sizes) {
    facts_[id] = {.axes = axes, .sizes = sizes};
    const std::optional<Extents> extents = extents_of(axes);
    if (!extents || type_of(id) == DType::kUndefined ||
        !std::ranges::all_of(sizes, &Length::is_known))
      return;
    Extents integers;
    for (const Length& size : sizes) integers.push_back(size.factor);
    Tensor typed(type_of(id), *extents);
    cast_reference(Tensor::of(*extents, integers), typed);
    facts_[id].constant = typed;
  }

  // Runs the node's CPU kernel. `stand_in` is asked for each input that is not a constant, or that
  // is one of `replaced`.
  std::optional<std::vector<Value>> evaluate(int64_t max_bytes,
                                             FunctionRef<std::optional<Value>(int)> stand_in,
                                             InputSet replaced = {}) {
    std::vector<Value> inputs(input_count());
    for (int i = 0; i < input_count(); ++i) {
      if (!has_input(i)) continue;
      const std::optional<Value>& known = facts(i).constant;
      const std::optional<Value> input = known && !replaced.contains(i) ? known : stand_in(i);
      if (!input) return std::nullopt;
      inputs[i] = *input;
    }
    return fold_node(*node_, inputs, max_bytes, registry_, cpu_);
  }

  bool fold() {
    const auto outputs = evaluate(kMaxConstantBytes, [](int) { return std::optional<Value>(); });
    if (!outputs) return false;
    for (int i = 0; i < output_count(); ++i)
      if (wants_output(i)) facts_[node_->outputs[i]] = facts_of_constant((*outputs)[i]);
    return true;
  }

  // An op that only moves sizes is run on their positions.
  bool move_sizes() {
    const InputSet moved = definition_->moved_inputs;
    Lengths pool;
    const auto places_in_pool = [&](int input) -> std::optional<Value> {
      const Facts& given = facts(input);
      const std::optional<Extents> extents = extents_of(given.axes);
      if (!moved.contains(input) || !given.sizes || !extents) return std::nullopt;
      Extents places(given.sizes->size());
      std::iota(places.begin(), places.end(), std::ssize(pool));
      pool.insert(pool.end(), given.sizes->begin(), given.sizes->end());
      return Tensor::of(*extents, places);
    };
    if (moved.empty()) return false;
    const auto outputs = evaluate(kMaxSizes * sizeof(int64_t), places_in_pool, moved);
    if (!outputs) return false;
    for (int i = 0; i < output_count(); ++i) {
      if (!wants_output(i)) continue;
      const Value& output = (*outputs)[i];
      Lengths sizes;
      for (const int64_t place : output.tensor().values<int64_t>()) sizes.push_back(pool.at(place));
      store_sizes(node_->outputs[i], facts_of_constant(output).axes.value(), std::move(sizes));
    }
    return true;
  }

  // Exporters write a Squeeze that may not apply as an If on a length.
  bool follow_branch() {
    const Node& node = *node_;
    if (!node.has("then_branch") || constant(0) == nullptr) return false;
    const Graph& taken = node.graph(integers(0).at(0) != 0 ? "then_branch" : "else_branch");
    follow(taken);
    for (std::size_t i = 0; i < node.outputs.size(); ++i)
      if (node.outputs[i] != kNoValue) facts_[node.outputs[i]] = facts_[taken.outputs.at(i)];
    return true;
  }

  bool varies(ValueId id) const {
    return id != kNoValue && (facts_[id].has_rows() || facts_[id].counts_rows());
  }

  void apply_rule() {
    if (definition_->rows == nullptr) throw invalid("it is not known to keep rows apart");
    was_read_.assign(input_count(), false);
    try {
      definition_->rows(*this);
    } catch (const std::out_of_range&) {
      throw invalid("its inputs do not have the shapes that it takes");
    }
    bool reads_rows = false;
    for (int i = 0; i < input_count(); ++i) {
      if (!varies(node_->inputs[i])) continue;
      if (!was_read_[i])
        throw invalid("its input {} follows from the batch, but applies to all rows", i);
      reads_rows |= facts(i).has_rows() && !definition_->shape_inputs.contains(i);
    }
    for (int i = 0; i < output_count(); ++i)
      if (wants_output(i) &&
          (reads_rows ? !facts_[node_->outputs[i]].has_rows() : !facts_[node_->outputs[i]].axes))
        throw invalid("its output {} does not keep the rows apart", i);
  }

  void follow(const Node& node) {
    node_ = &node;
    definition_ = &registry_.resolve(node);
    if (definition_->random) throw invalid("it may give other results for the same row");
    if (follow_branch() || fold() || move_sizes()) return;
    try {
      apply_rule();
    } catch (const Error&) {
      const auto does_vary = [&](ValueId id) { return varies(id); };
      if (std::ranges::any_of(node.inputs, does_vary) || has_body(node)) throw;
      // Whatever it does is the same for any batch.
      for (const ValueId output : node.outputs)
        if (output != kNoValue) facts_[output] = {};
    }
  }

  // A body may hold a random op.
  static bool has_body(const Node& node) {
    return std::ranges::any_of(node.attributes, [](const Attribute& attribute) {
      return std::holds_alternative<std::shared_ptr<Graph>>(attribute.value);
    });
  }

  void follow(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      try {
        follow(node);
      } catch (Error& failure) {
        failure.blame(node.name, node.op);
        throw;
      }
    }
  }

  const Model& model_;
  const Registry& registry_;
  ThreadPool threads_{1};
  HostPool memory_;
  const RunOptions run_;
  const CpuResources cpu_;

  std::vector<Facts> facts_;  // By ValueId.
  std::map<std::string, Length> named_;
  int symbols_ = 0;

  const Node* node_ = nullptr;
  const OpDef* definition_ = nullptr;
  std::vector<bool> was_read_;
};

}  // namespace

Batching analyze_batching(const Session& session) {
  return with_typed_errors([&]() -> Batching {
    try {
      Proof(*engine_of(session)).prove();
      return {};
    } catch (const Error& failure) {
      InvalidModel obstacle("");
      static_cast<Error&>(obstacle) = failure;
      return {obstacle};
    }
  });
}

}  // namespace winnow
