// What passes are written against.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "graph/edit.h"
#include "graph/passes/optimize.h"

namespace winnow {

// One walk over a model in running order, bodies before the nodes that hold them. It takes time in
// proportion to the model's size, and removes dead nodes at its end.
class Sweep {
 public:
  // A pass may edit a node and add others before it. It returns true if the node is then not
  // needed, and the passes that follow do not see it.
  using Pass = std::function<bool(Node&, Sweep&)>;
  static void run(Model& model, const std::vector<Pass>& passes);

  Model& model() { return model_; }
  const Model& model() const { return model_; }

  // Adds nodes before the one being visited. They are not visited themselves.
  Builder builder(const Node& origin) { return {model_, added_, origin}; }
  void add(Node node) { added_.push_back(std::move(node)); }

  // From now on, whatever would read `from` reads `to`. The pass then drops `from`'s node.
  void replace(const Node& origin, ValueId from, ValueId to);

  // The node that defines a value, if it has been visited and kept; otherwise null.
  Node* producer(ValueId value) const;

  // The same, if it is this op of the default domain.
  Node* producer(ValueId value, std::string_view op) const;

  // What a value is a copy of, or else itself. A graph's output may be made by an Identity.
  ValueId original(ValueId value) const;

  // Whether the value's node is in the graph that is being walked, and not in an enclosing one.
  bool is_local(ValueId value) const;

  // Whether the node being visited may read what that node defines.
  bool is_visible(ValueId value) const;

  // Readers among nodes and graph outputs. It may count some that are already dead.
  int uses(ValueId value) const;

  // Makes a node read another value, or one more.
  void set_input(Node& node, int position, ValueId value);

  // Says that one reader is gone, and frees a constant after its last.
  void release(ValueId value);

  const Tensor* tensor(ValueId value) const { return constant_tensor(model_, value); }

  // The same, or the default of an overridable initializer whose shape is fixed. Only its type and
  // extents hold for every run.
  const Tensor* weight(ValueId value) const;

  DType element(ValueId value) const { return model_.values[value].type.element; }

  // The elements of a small integer or bool constant.
  std::optional<std::vector<std::int64_t>> integers(ValueId value) const;

  // Likewise, of one with a single element.
  std::optional<std::int64_t> integer(ValueId value) const;

 private:
  struct Facts {
    ValueId replacement = kNoValue;
    Node* producer = nullptr;
    const Tensor* default_weight = nullptr;
    int graph = 0;  // Tells the graphs of one walk apart.
    int uses = 0;
    bool is_graph_output = false;
  };

  explicit Sweep(Model& model) : model_(model) {}

  Facts& facts(ValueId value);
  void count_uses(const Graph& graph);
  void redirect(Node& node);
  void keep(Node node, std::deque<Node>& kept);
  void walk(Graph& graph, const std::vector<Pass>& passes);

  Model& model_;
  std::vector<Facts> facts_;
  std::vector<Node> added_;
  int graph_ = 0;
  std::vector<bool> is_open_;  // For each graph: whether the walk is inside it.
};

// Also frees the constants that nothing reads.
void remove_dead_nodes(Model& model);

// Whether it is one of these ops of the default domain.
bool is_any_of(const Node& node, std::initializer_list<std::string_view> ops);

// Moves the nodes of one of the visited node's bodies before it, and has them stand for its
// outputs.
void inline_branch(const Node& node, std::string_view branch, Sweep& sweep);

// Says that `node` now stands for `other` too.
void add_sources(Node& node, const Node& other);

}  // namespace winnow
