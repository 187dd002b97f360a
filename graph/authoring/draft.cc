#include "graph/authoring/draft.h"

#include <fmt/ranges.h>

#include <utility>

#include "graph/authoring/raise_opset.h"
#include "graph/authoring/recipe_functions.h"
#include "graph/load/schema.h"

namespace winnow {
namespace {

int last_opset() { return *newest_opset(""); }

int checked_opset(int opset) {
  if (opset < kFirstBuilderOpset || opset > last_opset())
    throw invalid("opset {} is outside {} to {}", opset, kFirstBuilderOpset, last_opset());
  return opset;
}

void describe_port(const std::string& name, const ValueType& type, onnx::ValueInfoProto& port) {
  port.set_name(name);
  if (type.element != DType::kUndefined) to_proto(type, *port.mutable_type());
}

ModelFile empty_model(int opset) {
  ModelFile file;
  file.proto.set_producer_name("winnow");
  file.proto.add_opset_import()->set_version(checked_opset(opset));
  file.proto.mutable_graph()->set_name("main");
  fit_ir_version(file.proto);
  return file;
}

std::shared_ptr<Draft> draft_from(const OnnxModel& model, int opset) {
  opset = checked_opset(opset != 0 ? opset : std::max(model.opset(), kFirstBuilderOpset));
  if (opset < model.opset())
    throw invalid("opset {} is below the model's own, which is {}", opset, model.opset());
  ModelFile file = model.file();
  raise_opset(file.proto, opset);
  fit_ir_version(file.proto);
  onnx::ModelProto inferred = file.proto;
  infer_shapes(inferred);
  auto draft = std::make_shared<Draft>(std::move(file), opset);
  draft->inherited = declared_types(inferred.graph());
  for (const onnx::NodeProto& node : inferred.graph().node())
    for (const std::string& name : node.output()) draft->inherited.try_emplace(name);
  draft->graph().clear_output();
  return draft;
}

void add_body(onnx::NodeProto& node, const char* name, onnx::GraphProto body) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  attribute.set_type(onnx::AttributeProto::GRAPH);
  attribute.mutable_g()->Swap(&body);
}

// What holds of a value that is either.
ValueType common_type(ValueType a, const ValueType& b, std::string_view what) {
  if (a.kind != b.kind || a.element != b.element)
    throw invalid("{} is {} in one place and {} in another", what, to_string(a), to_string(b));
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) a.shape.reset();
  for (std::size_t axis = 0; a.shape && axis < a.shape->size(); ++axis) {
    const DeclaredDim &mine = (*a.shape)[axis], &other = (*b.shape)[axis];
    if (mine.length != other.length || mine.name != other.name) (*a.shape)[axis] = {};
  }
  return a;
}

ValueType with_free_lengths(ValueType type) {
  if (type.shape) type.shape->assign(type.shape->size(), {});
  return type;
}

Expr place_control(Draft& draft, const Expr& expr, DType type, std::string_view what) {
  if (!expr) return {};
  const Expr placed = draft.place(expr, type);
  if (placed.type().element != type)
    throw invalid("{} must be {}, not {}", what, type, to_string(placed.type()));
  return placed;
}

using Renames = std::unordered_map<std::string, std::string>;

void rename_values(onnx::GraphProto& main, const Renames& renames) {
  const auto rename = [&](std::string& name) {
    if (const auto found = renames.find(name); found != renames.end()) name = found->second;
  };
  for_each_graph(main, [&](onnx::GraphProto& graph) {
    for (auto* infos : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()})
      for (onnx::ValueInfoProto& info : *infos) rename(*info.mutable_name());
    for (auto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
    for (auto& sparse : *graph.mutable_sparse_initializer())
      rename(*sparse.mutable_values()->mutable_name());
    for (onnx::NodeProto& node : *graph.mutable_node())
      for (auto* names : {node.mutable_input(), node.mutable_output()})
        for (std::string& name : *names) rename(name);
  });
}

bool has_name(const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& ports,
              const std::string& name) {
  return std::any_of(ports.begin(), ports.end(), [&](auto& port) { return port.name() == name; });
}

bool is_node_output(const onnx::GraphProto& graph, const std::string& name) {
  return std::any_of(graph.node().rbegin(), graph.node().rend(), [&](const auto& node) {
    return std::find(node.output().begin(), node.output().end(), name) != node.output().end();
  });
}

Expr identity(Draft& draft, const Expr& expr) {
  onnx::NodeProto node;
  node.set_op_type("Identity");
  return draft.add_node(std::move(node), {expr}, {expr.type()})[0];
}

}  // namespace

Draft::Body::Body(Draft& draft, const std::string& name) : draft_(draft) {
  graph_.set_name(draft.fresh_name(name));
  draft.scopes_.push_back({&graph_, ++draft.bodies_});
}

Expr Draft::Body::add_input(const ValueType& type) {
  const std::string name = draft_.fresh_name(graph_.name() + "_input");
  describe_port(name, type, *graph_.add_input());
  return draft_.expr(name, type);
}

onnx::GraphProto Draft::Body::finish(const Exprs& outputs) {
  for (const Expr& output : outputs) {
    // Runtimes want each output of a body to come from a node of its own.
    Expr expr = draft_.place(output);
    if (has_name(graph_.output(), expr.name()) || !is_node_output(graph_, expr.name()))
      expr = identity(draft_, expr);
    describe_port(expr.name(), expr.type(), *graph_.add_output());
  }
  prune(graph_);
  return std::move(graph_);
}

Draft::Draft(ModelFile start, int opset) : file(std::move(start)), opset(opset) {
  scopes_.push_back({file.proto.mutable_graph(), 0});
  for_each_graph(graph(), [&](onnx::GraphProto& each) {
    for (const auto& [name, type] : declared_types(each)) names.insert(name);
    for (const onnx::NodeProto& node : each.node()) {
      names.insert(node.name());
      names.insert(node.output().begin(), node.output().end());
    }
  });
}

GraphBuilder Draft::builder() { return GraphBuilder::of({expr({}, {})}); }

std::string Draft::fresh_name(const std::string& hint) {
  std::string name = hint;
  while (!names.insert(name).second) name = fmt::format("{}_{}", hint, ++suffixes_[hint]);
  return name;
}

Expr Draft::expr(std::string name, ValueType type, std::optional<Tensor> constant) {
  const int scope = constant ? 0 : scopes_.back().id;
  return Expr(std::make_shared<ExprData>(ExprData{std::move(type), std::move(constant), false,
                                                  shared_from_this(), std::move(name), scope}));
}

Expr Draft::place(const Expr& given, DType type) {
  const ExprData& data = given.data();
  if (data.draft.get() == this) {
    const auto is_its = [&](const Scope& scope) { return scope.id == data.scope; };
    if (std::none_of(scopes_.begin(), scopes_.end(), is_its))
      throw invalid("'{}' is used outside the body that defines it", data.name);
    return given;
  }
  if (!data.constant) throw invalid("'{}' belongs to another graph", data.name);
  if (!data.is_literal || type == DType::kUndefined) type = natural_type(given);
  // The caller may go on to change the elements of its tensor.
  const Tensor tensor = convert_constant(*data.constant, type).clone();
  onnx::TensorProto proto;
  file.weights.store(tensor, proto);
  std::string& name = small_constants_[proto.SerializeAsString()];
  if (name.empty()) {
    proto.set_name(name = fresh_name("constant"));
    file.proto.mutable_graph()->add_initializer()->Swap(&proto);
  }
  return expr(name, Expr(tensor).type(), tensor);
}

Exprs Draft::add_node(onnx::NodeProto node, const Exprs& inputs,
                      const std::vector<ValueType>& types) {
  node.set_name(fresh_name(node.name().empty() ? node.op_type() : node.name()));
  node.clear_input();
  node.clear_output();
  for (const Expr& input : inputs) node.add_input(input ? place(input).name() : "");
  Exprs results;
  for (const ValueType& type : types) {
    node.add_output(fresh_name(node.name() + "_out"));
    results.push_back(expr(*node.output().rbegin(), type));
  }
  graph().add_node()->Swap(&node);
  return results;
}

void explaining_opset(Draft& draft, std::string_view what, FunctionRef<void()> add) {
  if (draft.is_explaining) return add();
  const int target = draft.opset;
  auto& nodes = *draft.graph().mutable_node();
  const int node_count = nodes.size();
  const auto take_back = [&] { nodes.DeleteSubrange(node_count, nodes.size() - node_count); };

  // Gives what stands in the way at an opset, if anything does.
  const auto attempt = [&](int opset) -> std::optional<std::string> {
    const auto restore = [&](Draft*) { draft.opset = target, draft.is_explaining = false; };
    const std::unique_ptr<Draft, decltype(restore)> guard(&draft, restore);
    draft.opset = opset;
    draft.is_explaining = true;
    try {
      add();
      if (opset != target) take_back();
      return std::nullopt;
    } catch (const Inexpressible& obstacle) {
      take_back();
      return obstacle.what();
    } catch (Error& failure) {
      take_back();
      failure.add_context(std::string(what));
      throw;
    }
  };

  const std::optional<std::string> obstacle = attempt(target);
  if (!obstacle) return;
  for (int opset = target + 1; opset <= last_opset(); ++opset)
    if (!attempt(opset))
      throw OpsetTooOld(fmt::format("{} needs opset {} or later; at opset {}, {}", what, opset,
                                    target, *obstacle),
                        opset);
  throw invalid("{}: {}", what, *obstacle);
}

GraphBuilder::GraphBuilder(int opset)
    : draft_(std::make_shared<Draft>(empty_model(opset), opset)) {}

GraphBuilder::GraphBuilder(const OnnxModel& model, int opset) : draft_(draft_from(model, opset)) {}

int GraphBuilder::opset() const { return draft_->opset; }

Expr declare_input(Draft& draft, const std::string& name, const ValueType& type) {
  if (draft.is_in_body()) throw invalid("input '{}' is declared inside a body", name);
  if (name.empty()) throw invalid("an input needs a name");
  if (type.element == DType::kUndefined) throw invalid("input '{}' needs an element type", name);
  const auto is_named_so = [&](const auto& output) { return output.first == name; };
  if (std::any_of(draft.outputs.begin(), draft.outputs.end(), is_named_so) ||
      !draft.names.insert(name).second)
    throw invalid("the name '{}' is taken", name);
  onnx::ValueInfoProto& port = *draft.graph().add_input();
  describe_port(name, type, port);
  if (!type.shape) {
    port.mutable_type()->mutable_tensor_type()->mutable_shape();
    port.mutable_type()->set_denotation(kScalarOrVector);
  }
  return draft.expr(name, type);
}

Expr GraphBuilder::input(const std::string& name, DType type,
                         const std::vector<AxisLength>& shape) {
  return declare_input(*draft_, name, tensor_type(type, shape));
}

void GraphBuilder::output(const std::string& name, const Expr& given) {
  if (draft_->is_in_body()) throw invalid("output '{}' is declared inside a body", name);
  if (name.empty()) throw invalid("an output needs a name");
  Expr expr = draft_->place(given);
  if (name != expr.name() && has_name(draft_->graph().input(), name))
    throw invalid("the name '{}' is taken by an input", name);
  bool is_an_output = false;
  for (const auto& [taken, value] : draft_->outputs) {
    if (taken == name) throw invalid("there is already an output '{}'", name);
    is_an_output |= value.name == expr.name();
  }
  if (is_an_output || (name != expr.name() && !is_node_output(draft_->graph(), expr.name())))
    expr = identity(*draft_, expr);
  draft_->outputs.push_back({name, {expr.name(), expr.type()}});
}

Expr GraphBuilder::value(const std::string& name) const {
  const auto found = draft_->inherited.find(name);
  if (found == draft_->inherited.end() || name.empty())
    throw invalid("the model has no tensor '{}'", name);
  return Expr(
      std::make_shared<ExprData>(ExprData{.type = found->second, .draft = draft_, .name = name}));
}

Expr GraphBuilder::constant(const Expr& literal, DType type) {
  const Tensor* tensor = constant_of(literal);
  if (tensor == nullptr) throw invalid("'{}' is not a constant", literal.name());
  return draft_->place(type == DType::kUndefined ? literal : convert_constant(*tensor, type));
}

Exprs GraphBuilder::op_outputs(const std::string& op, const Exprs& inputs, const NamedExprs& named,
                               int count) {
  Exprs outputs;
  const Invocation call = bind_arguments(op, inputs, named, count);
  explaining_opset(*draft_, call.op, [&] { outputs = add_invocation(*draft_, call); });
  return outputs;
}

Exprs GraphBuilder::branch(const Expr& condition, const std::function<Exprs()>& then_body,
                           const std::function<Exprs()>& else_body) {
  onnx::NodeProto node;
  node.set_op_type("If");
  const auto add_branch = [&](const char* name, const std::function<Exprs()>& fill) {
    Draft::Body body(*draft_, name);
    Exprs results = fill();
    for (Expr& result : results) result = draft_->place(result);
    add_body(node, name, body.finish(results));
    return results;
  };
  const Expr test =
      place_control(*draft_, condition.data().constant ? constant(condition) : condition,
                    DType::kBool, "If: the condition");
  const Exprs yes = add_branch("then_branch", then_body), no = add_branch("else_branch", else_body);
  if (yes.empty() || yes.size() != no.size())
    throw invalid("If: the branches give {} and {} results", yes.size(), no.size());
  std::vector<ValueType> types;
  for (std::size_t at = 0; at < yes.size(); ++at)
    types.push_back(common_type(yes[at].type(), no[at].type(), fmt::format("If: result {}", at)));
  return draft_->add_node(std::move(node), {test}, types);
}

Exprs GraphBuilder::loop(const Expr& trips, const Expr& condition, const Exprs& carried,
                         const std::function<LoopStep(const Expr&, const Exprs&)>& fill) {
  Exprs inputs = {place_control(*draft_, trips, DType::kInt64, "Loop: the number of trips"),
                  place_control(*draft_, condition ? condition : Expr(true), DType::kBool,
                                "Loop: the condition")};
  for (const Expr& each : carried) inputs.push_back(draft_->place(each));
  onnx::NodeProto node;
  node.set_op_type("Loop");
  std::vector<ValueType> types;
  {
    Draft::Body body(*draft_, "loop_body");
    const Expr trip = body.add_input(tensor_type(DType::kInt64, {}));
    const Expr going = body.add_input(tensor_type(DType::kBool, {}));
    Exprs state;
    for (const Expr& each : std::span(inputs).subspan(2))
      state.push_back(body.add_input(with_free_lengths(each.type())));
    const LoopStep step = fill(trip, state);
    if (!trips && !step.keep_going)
      throw invalid("Loop: it has no trip count, and nothing ends it");
    if (step.carried.size() != state.size())
      throw invalid("Loop: the body takes {} carried values, but gives {}", state.size(),
                    step.carried.size());
    Exprs results = {place_control(*draft_, step.keep_going ? step.keep_going : going, DType::kBool,
                                   "Loop: the body's condition")};
    for (std::size_t at = 0; at < state.size(); ++at) {
      results.push_back(draft_->place(step.carried[at], state[at].type().element));
      types.push_back(common_type(state[at].type(), results.back().type(),
                                  fmt::format("Loop: carried value {}", at)));
    }
    for (const Expr& each : step.scanned) {
      ValueType& type = types.emplace_back(results.emplace_back(draft_->place(each)).type());
      if (type.shape) type.shape->insert(type.shape->begin(), DeclaredDim{});
    }
    add_body(node, "body", body.finish(results));
  }
  if (types.empty()) throw invalid("Loop: it neither carries nor scans a value");
  return draft_->add_node(std::move(node), inputs, types);
}

OnnxModel GraphBuilder::build() const {
  if (draft_->is_in_body()) throw invalid("a model cannot be built from inside a body");
  if (draft_->outputs.empty()) throw invalid("the graph has no output");
  auto file = std::make_shared<ModelFile>(draft_->file);
  onnx::GraphProto& graph = *file->proto.mutable_graph();

  // An output's value takes its name, and whatever else has that name gives way.
  Renames renames;
  for (const auto& [name, value] : draft_->outputs) {
    describe_port(value.name, value.type, *graph.add_output());
    renames[value.name] = name;
  }
  for (const auto& [name, value] : draft_->outputs) draft_->names.insert(name);
  for (const auto& [name, value] : draft_->outputs)
    if (!renames.contains(name)) renames[name] = draft_->fresh_name(name);
  prune(graph);
  rename_values(graph, renames);
  fit_ir_version(file->proto);
  define_recipe_functions(file->proto);
  return OnnxModel(std::move(file));
}

}  // namespace winnow
